"""Logs that nginx, Caddy, gunicorn and uWSGI write during the test."""

import json
import os
import sys
import time
from http.client import HTTPConnection

import pytest

from demo_site.servers import Server, find_free_port, find_program, wait_until
from tests.conftest import skip_if_missing
from tests.importing.conftest import BROWSER, get_visits

NGINX_FORMAT = """log_format custom '$msec $host "$request" $status '
    '$http_user_agent|$http_x_forwarded_for';"""
GUNICORN_FORMAT = '%({x-forwarded-for}i)s %(t)s "%(m)s %(U)s" %(s)s %(L)s "%(a)s"'
# (client, path, referrer)
REQUESTS = [(2, "/b/", ""), (3, "/d/", ""), (2, "/style.css", "/b/"), (2, "/a/", "/b/"), (3, "/c/", "/d/")]


def build_nginx_command(directory, port, log_format):
    temporary = "".join(
        f"{name}_temp_path {directory};" for name in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    )
    (directory / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {directory}/pid; error_log stderr; events {{}}"
        f"http {{ {temporary} {NGINX_FORMAT} access_log {directory}/access.log {log_format};"
        f"server {{ listen 127.0.0.1:{port}; return 200; }} }}"
    )
    return [find_program("nginx", "nginx-light"), "-e", "stderr", "-c", str(directory / "nginx.conf")]


def build_caddy_command(directory, port, encoder):
    writer = {"output": "file", "filename": str(directory / "access.log")}
    server = {
        "listen": [f"127.0.0.1:{port}"],
        "logs": {},
        "routes": [{"handle": [{"handler": "static_response"}]}],
    }
    config = {
        "admin": {"disabled": True},
        "logging": {"logs": {"default": {"writer": writer, "encoder": {"format": encoder}}}},
        "apps": {"http": {"servers": {"test": server}}},
    }
    (directory / "caddy.json").write_text(json.dumps(config))
    return [find_program("caddy", "caddy"), "run", "--config", str(directory / "caddy.json")]


def build_gunicorn_command(directory, port, log_format):
    (directory / "site_app.py").write_text(
        "def application(environ, start):\n    start('200 OK', [])\n    return []"
    )
    options = [f"--bind=127.0.0.1:{port}", f"--chdir={directory}", f"--access-logfile={directory}/access.log"]
    options += [f"--access-logformat={log_format}"] if log_format else []
    return [sys.executable, "-m", "gunicorn", *options, "site_app"]


def build_uwsgi_command(directory, port, _):
    options = [f"--http-socket=127.0.0.1:{port}", f"--logto={directory}/access.log", "--die-on-term"]
    # Only a request plugin writes the log, and uwsgi-core has none for Python.
    options += ["--plugin=cgi", "--http-socket-modifier1=9"]
    return [find_program("uwsgi-core", "uwsgi-core"), *options, "--route=.* return:200"]


@pytest.mark.parametrize(
    ("build_command", "variant", "format_string"),
    [
        (build_nginx_command, "combined", None),
        (build_nginx_command, "custom", NGINX_FORMAT),
        (build_caddy_command, "json", None),
        (build_caddy_command, "console", None),
        (build_gunicorn_command, None, None),
        (build_gunicorn_command, GUNICORN_FORMAT, GUNICORN_FORMAT),
        (build_uwsgi_command, None, None),
    ],
    ids=["nginx", "nginx custom", "caddy", "caddy console", "gunicorn", "gunicorn custom", "uwsgi"],
)
def test_server_log_gives_the_visits_that_were_made(
    run_import, tmp_path, build_command, variant, format_string
):
    port, log = find_free_port(), tmp_path / "access.log"
    with skip_if_missing():
        command = build_command(tmp_path, port, variant)
    environment = os.environ | {"TZ": "UTC", "HOME": str(tmp_path)}
    with Server(command, port, env=environment):
        for client, path, referrer in REQUESTS:
            if path == "/a/" and (build_command is build_uwsgi_command or variant == GUNICORN_FORMAT):
                # These logs have neither referrers nor fractions of a second to order the views by.
                time.sleep(1.1)
            connection = HTTPConnection(
                "127.0.0.1", port, timeout=30, source_address=(f"127.0.0.{client}", 0)
            )
            headers = {
                "User-Agent": f'{BROWSER} "x"',
                "Cookie": "a=1",
                "Referer": f"http://localhost{referrer or '/'}",
            }
            connection.request(
                "GET", path, headers=headers | {"X-Forwarded-For": f"192.0.2.{client}, 10.0.0.1"}
            )
            assert connection.getresponse().status == 200
            connection.close()
        wait_until(lambda: "/c/" in log.read_text())
    run_import(log.read_text(), format=format_string)
    assert sorted(get_visits()) == ["ba", "dc"]
