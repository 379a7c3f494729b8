import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from http.cookiejar import CookieJar
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPCookieProcessor, build_opener

import pytest

from demo_site.servers import Server, find_program, is_listening, wait_until
from tests.browsers import AGENT
from tests.conftest import ROOT, run_python, skip_if_missing
from tests.install.conftest import parse_recommended_urls

COMMAND = [sys.executable, "-m", "demo_site"]


@pytest.fixture
def process_options(tmp_path):
    environment = os.environ | {"DEMO_DIR": str(tmp_path), "DJANGO_SETTINGS_MODULE": "demo_site.settings"}
    return {"cwd": ROOT, "env": environment}


@contextmanager
def run_demo(process_options, *arguments):
    with Server([*COMMAND, *arguments], **process_options) as server:
        wait_until(lambda: "Ctrl-C" in server.log_path.read_text() or server.process.poll() is not None, 120)
        match = re.search(r"Site +(\S+)/\n.*Password +(\S+)", server.log_path.read_text(), re.DOTALL)
        assert match, server.log_path.read_text()
        yield server, *match.groups()


def create_http_client(url):
    opener = build_opener(HTTPCookieProcessor(CookieJar()))
    opener.addheaders = [("User-Agent", AGENT)]

    def fetch_text(path, **form):
        with opener.open(url + path, urlencode(form).encode() or None) as response:
            return response.read().decode()

    return fetch_text


def list_child_pids(process):
    result = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, text=True, check=True)
    return [int(pid) for pid in result.stdout.split()]


def assert_exited(pids):
    assert pids
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_demo_serves_simulated_data_and_stops_its_processes(process_options):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        with run_demo(process_options, f"--port={port}") as (server, url, password):
            assert urlsplit(url).port != port
            fetch_text = create_http_client(url)
            assert (
                wait_until(lambda: parse_recommended_urls(fetch_text("/cycling/chain/")))[0]
                == "/cycling/safety-check/"
            )

            token = re.search(r'name="csrfmiddlewaretoken" value="(.*?)"', fetch_text("/login/"))[1]
            assert "seed swap" in fetch_text(
                "/login/", username="admin", password=password, csrfmiddlewaretoken=token
            )
            assert "simulated traffic" in fetch_text("/admin/recommender/")
            assert "/members/" in run_python("manage.py", "recommender_export", "pages", **process_options)
            rules = run_python("manage.py", "recommender_export", "rules", **process_options)
            assert "/sky/orion/" in rules
            assert "/members/" not in rules

            second_process = subprocess.run(COMMAND, capture_output=True, text=True, **process_options)
            assert "already running" in second_process.stderr
            assert url in second_process.stdout
            child_pids = list_child_pids(server.process)
    assert server.process.returncode == 0
    assert_exited(child_pids)


@pytest.mark.drill
def test_a_restart_keeps_the_data_and_the_password(process_options):
    snapshots = []
    for _ in range(2):
        with run_demo(process_options, "--port=0") as (_, _, password):
            snapshots.append(
                (password, run_python("manage.py", "recommender_export", "visits", **process_options))
            )
    assert snapshots[0] == snapshots[1]


@pytest.mark.drill
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_the_full_demo_runs_on_celery_and_stops_its_servers(process_options, tmp_path, stop_signal):
    with skip_if_missing():
        find_program("initdb", "postgresql"), find_program("redis-server", "redis-server")
    with run_demo(process_options, "--full", "--port=0") as (server, url, _):
        fetch_text = create_http_client(url)
        wait_until(lambda: parse_recommended_urls(fetch_text("/sky/orion/")))
        wait_until(lambda: re.search(r"tasks\.collect.* succeeded", (tmp_path / "worker.log").read_text()))
        runtime = json.loads((tmp_path / "running.json").read_text())
        child_pids = list_child_pids(server.process)
        assert len(child_pids) == 5
        server.stop_signal = stop_signal
    assert_exited(child_pids)
    ports = runtime["database"]["PORT"], urlsplit(runtime["redis"]).port, urlsplit(url).port
    assert not any(map(is_listening, ports))
    assert not (tmp_path / "running.json").exists()
