"""A host on SQLite keeps working during this app's import, crawl and run."""

import random
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median
from urllib.request import Request, urlopen

import pytest

from demo_site.servers import wait_until
from tests.browsers import AGENT

pytestmark = pytest.mark.drill


def time_request(port, path):
    """Raises HTTPError if the host fails."""
    start_time = time.perf_counter()
    with urlopen(Request(f"http://127.0.0.1:{port}{path}", headers={"User-Agent": AGENT}), timeout=30):
        return time.perf_counter() - start_time


@pytest.mark.parametrize("atomic_requests", [False, True])
@pytest.mark.parametrize("journal_mode", ["DELETE", "WAL"])
def test_host_requests_neither_fail_nor_queue(deployment, tmp_path, journal_mode, atomic_requests):
    path, visits_path, generator = tmp_path / "site.sqlite3", tmp_path / "visits.csv", random.Random(0)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA journal_mode = {journal_mode}")
    deployment.configure(
        {"ENGINE": "django.db.backends.sqlite3", "NAME": str(path), "ATOMIC_REQUESTS": atomic_requests}
    )
    deployment.run_command("migrate")
    rows = (f"{number // 5},/article/{generator.randrange(300)}/\n" for number in range(100_000))
    visits_path.write_text("visit,path\n" + "".join(rows))
    port = deployment.start_server("gunicorn-threads").port

    def check_delays(label, delays):
        figures = f"{len(delays)} requests | {1e3 * median(delays):.0f} ms | {1e3 * max(delays):.0f} ms"
        print(f"| {journal_mode} | ATOMIC_REQUESTS={atomic_requests} | {label} | {figures} |")
        assert max(delays) < 1

    def read_until_stopped(start_delay):
        delays = []
        time.sleep(start_delay)
        while not stop_reading.is_set():
            delays.append(time_request(port, "/read/") - 1)
        return delays

    def is_starvation_reported():
        command = [sys.executable, "manage.py", "recommender_status"]
        return (
            b"waiting to write" in subprocess.run(command, capture_output=True, **deployment.options).stdout
        )

    # The host's writer and readers take turns, since under the default journal they would block each other.
    with ThreadPoolExecutor(9) as pool:
        list(pool.map(time_request, [port] * 8, ["/read/"] * 8))
        for command in ["recommender_import", visits_path], ["recommender_mine"]:
            worker, delays = pool.submit(deployment.run_command, *command), []
            while not worker.done():
                delays += [time_request(port, url) for url in ("/write/", "/iterate/", "/page/1/")]
            worker.result()
            check_delays(command[0], delays)

        # Under ATOMIC_REQUESTS these readers leave no idle moment, so the run ends only after they do.
        stop_reading = threading.Event()
        readers = [pool.submit(read_until_stopped, index / 8) for index in range(8)]
        worker = pool.submit(deployment.run_command, "recommender_mine", "--force")
        try:
            wait_until(is_starvation_reported if atomic_requests else worker.done, timeout=180)
        finally:
            stop_reading.set()
        worker.result()
        check_delays("overlapping readers", [delay for reader in readers for delay in reader.result()])
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT count(*) FROM recommender_visit").fetchone()[0] > 19_000
        assert (
            connection.execute("SELECT count(*) FROM recommender_page WHERE status = 'public'").fetchone()[0]
            > 300
        )
