import json
import os
import sys
from contextlib import ExitStack

import pytest

from demo_site import servers
from tests.conftest import ROOT, run_python, skip_if_missing

GUNICORN = "gunicorn -w 2 -b 127.0.0.1:{} django.core.wsgi:get_wsgi_application()"
SERVER_COMMANDS = {
    "gunicorn-sync": GUNICORN,
    "gunicorn-threads": f"{GUNICORN} --threads 8",
    "gunicorn-gevent": f"{GUNICORN} -k gevent",
    "gunicorn-preload": f"{GUNICORN} --preload",
    "uvicorn": "uvicorn --workers 2 --port {} --factory django.core.asgi:get_asgi_application",
}


class Deployment:
    """The processes of tests.drills.project."""

    def __init__(self, stack, directory):
        self.stack, self.directory = stack, directory

    def configure(self, database, redis_url=None):
        values = json.dumps({"database": database, "redis": redis_url})
        variables = {
            "DJANGO_SETTINGS_MODULE": "tests.drills.project",
            "DRILL": values,
            "TMPDIR": str(self.directory),
        }
        self.options = {"cwd": ROOT, "env": os.environ | variables}

    def run_command(self, *arguments):
        return run_python("manage.py", *arguments, **self.options)

    def start_server(self, name):
        port = servers.find_free_port()
        command = [sys.executable, "-m", *SERVER_COMMANDS[name].format(port).split()]
        return self.stack.enter_context(servers.Server(command, port, **self.options))

    def start_worker(self):
        command = [sys.executable, "manage.py", "recommender_mine", "--every", "1"]
        return self.stack.enter_context(servers.Server(command, **self.options))


@pytest.fixture
def deployment(tmp_path):
    with skip_if_missing(), ExitStack() as stack:
        yield Deployment(stack, tmp_path)
