"""Requests a second under gunicorn and uvicorn, measured by wrk on loopback."""

import re
import subprocess
import sys

from django.conf import settings

from bench import harness, simulate
from bench.page_settings import BASE_MIDDLEWARE, OUR_MIDDLEWARE, OVERRIDES
from bench.sites import prepare_obvious_design, prepare_site
from bench.tail import build_environment
from demo_site import servers
from tests.browsers import AGENT

PAGE_COUNT = 1000
COMMANDS = {
    "gunicorn": "gunicorn -b 127.0.0.1:{} bench.process:create_wsgi_application()",
    "uvicorn": "uvicorn --no-access-log --port {} --factory bench.process:create_asgi_application",
}
# One connection, whose visits have six random pages each.
WRK_SCRIPT = """
local count, cookie = 0, ""
function request()
  count = count + 1
  wrk.headers.Cookie = count %% 6 == 0 and "" or cookie
  return wrk.format("GET", "/page/" .. math.random(0, %d) .. "/")
end
function response(status, headers)
  assert(status == 200)
  cookie = (headers["Set-Cookie"] or cookie):match("%%s*([^;]*)")
end
"""


def measure_throughput(server_name, tag, redis_url, seconds):
    port = servers.find_free_port()
    environment = build_environment(
        # Django's ASGI handler runs each request in a new thread, so it cannot keep connections.
        database=settings.DATABASES["default"] | {"CONN_MAX_AGE": None if server_name == "gunicorn" else 0},
        MIDDLEWARE=OUR_MIDDLEWARE if tag.startswith("ours") else BASE_MIDDLEWARE,
        SESSION_ENGINE="django.contrib.sessions.backends.cache",
        CACHES={
            "default": {
                "BACKEND": "django.core.cache.backends.redis.RedisCache",
                "LOCATION": f"{redis_url}/1",
            }
        },
    )
    with servers.Server(
        [sys.executable, "-m", *COMMANDS[server_name].format(port).split()], port, env=environment
    ) as server:
        (script := server.directory / "visits.lua").write_text(WRK_SCRIPT % (PAGE_COUNT - 1))
        command = [servers.find_program("wrk", "wrk"), "-t1", "-c1", f"-d{seconds}", "-s", script]
        command += ["-H", f"User-Agent: {AGENT}", "-H", f"X-Tag: {tag}", f"http://127.0.0.1:{port}"]
        # The first run warms the process.
        outputs = [subprocess.check_output(command, text=True) for _ in range(2)]
    return f"{float(re.search(r'Requests/sec:\s*(\S+)', outputs[1])[1]):,.0f}"


def main():
    seconds = 2 if harness.parse_arguments().quick else 5
    with harness.create_project(OVERRIDES, TRUSTED=["^/page/"], PROBE_PUBLIC_URLS=False) as project:
        prepare_site(simulate.generate_visits(20_000, PAGE_COUNT))
        prepare_obvious_design()
        tags = "bare", "ours-list", "obvious-list"
        rows = (
            (name, *(measure_throughput(name, tag, project.redis.url, seconds) for tag in tags))
            for name in COMMANDS
        )
        harness.print_table(
            "Requests a second: one process, one connection", ["Server", "No list", "Ours", "Obvious"], rows
        )


if __name__ == "__main__":
    main()
