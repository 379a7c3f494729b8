"""One web process of the benchmark site, configured by BENCH_SETTINGS in the environment.

As a script, it reads one command a line, and answers each with a line of JSON.
"""

import json
import os
import sys
from pathlib import Path

from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.db import connection

from bench import harness
from bench.clients import WsgiClient, get_background_cpu_time
from bench.page_settings import OVERRIDES


def configure_django():
    values = json.loads(os.environ["BENCH_SETTINGS"])
    harness.configure_django(values.pop("database"), **OVERRIDES, **values)


def create_wsgi_application():
    configure_django()
    return WSGIHandler()


def create_asgi_application():
    configure_django()
    return ASGIHandler()


def serve_commands(tags):
    configure_django()
    connection.ensure_connection()
    clients = {tag: WsgiClient(tag) for tag in tags}

    def time_view(tag, path, cookie="", referrer=""):
        clients[tag].cookie, clients[tag].referrer = cookie, referrer
        return clients[tag].time_view(path), clients[tag].cookie

    def measure_memory():
        kilobytes = Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]
        return int(kilobytes) / 1024, "numpy" in sys.modules

    commands = {
        "view": time_view,
        "memory": measure_memory,
        "cpu": get_background_cpu_time,
        "index": lambda: clients[tags[-1]].wait_for_index(),
        "verify": lambda: clients[tags[-1]].verify_responses(),
    }
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(commands[name](*arguments)), flush=True)


if __name__ == "__main__":
    serve_commands(sys.argv[1:])
