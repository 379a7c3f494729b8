"""Set up the demo and serve it on loopback until interrupted."""

import argparse
import fcntl
import os
import secrets
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack

from demo_site import state
from demo_site.servers import MissingProgramError, Postgres, Redis, Server, find_free_port, is_listening

CELERY = ["-m", "celery", "-A", "demo_site.celery"]


class ProcessSupervisor(ExitStack):
    """Runs subprocesses. Signals only set a flag, so that no start-up is interrupted."""

    def __init__(self) -> None:
        super().__init__()
        self.stopping = False
        self.servers: list[Server] = []
        for signal_number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(signal_number, self.request_stop)

    def request_stop(self, *handler_arguments: object) -> None:
        self.stopping = True

    def start_server[S: Server](self, server: S) -> S:
        # Only the supervisor receives Ctrl-C, so that clients stop before their database.
        server.options["start_new_session"] = True
        self.servers.append(self.enter_context(server))
        return server

    def start_python(self, name: str, *arguments: str, port: int | None = None) -> Server:
        environment = os.environ | {
            "DJANGO_SETTINGS_MODULE": "demo_site.settings",
            "DEMO_DIR": str(state.DATA_DIRECTORY),
        }
        server = Server([sys.executable, "-u", *arguments], port, cwd=state.ROOT, env=environment)
        server.log_path = state.DATA_DIRECTORY / f"{name}.log"
        server.log_path.unlink(missing_ok=True)
        return self.start_server(server)

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while not self.stopping:
            exited = [server for server in self.servers if server.process.poll() is not None]
            if condition():
                return
            for server in exited:
                sys.exit(f"`{' '.join(server.command)}` stopped:\n{server.log_path.read_text()[-4000:]}")
            time.sleep(0.1)
        sys.exit()


def print_login_details(url: str) -> None:
    print(
        f"\n  Site       {url}/\n  Dashboard  {url}/admin/recommender/\n"
        f"  Log in as  admin\n  Password   {state.read_json(state.SECRETS_FILE)['password']}\n"
    )


def serve_demo(supervisor: ProcessSupervisor, full: bool, port: int) -> None:
    if not state.read_json(state.SECRETS_FILE):
        state.write_json(
            state.SECRETS_FILE, {"key": secrets.token_urlsafe(40), "password": secrets.token_hex(6)}
        )
    runtime: dict[str, object] = {}
    if full:
        print("Starting PostgreSQL and Redis...")
        runtime = {
            "redis": supervisor.start_server(Redis()).url,
            "database": supervisor.start_server(Postgres()).settings,
        }
    supervisor.callback(state.RUNTIME_FILE.unlink, missing_ok=True)
    state.write_json(state.RUNTIME_FILE, runtime)

    print("Crawling the pages, simulating visits and mining them...")
    preparation = supervisor.start_python("prepare", "manage.py", "prepare_demo")
    supervisor.wait_until(lambda: preparation.process.poll() == 0)
    supervisor.servers.remove(preparation)

    if full:
        supervisor.start_python("worker", *CELERY, "worker", "--concurrency=2", "--loglevel=INFO")
        supervisor.start_python("beat", *CELERY, "beat", f"--schedule={preparation.directory / 'schedule'}")
    else:
        # On SIGINT it releases its lease, so that the next start need not wait.
        supervisor.start_python(
            "worker", "manage.py", "recommender_mine", "--every=15"
        ).stop_signal = signal.SIGINT
    if not port or is_listening(port):
        port = find_free_port()
    supervisor.start_python("site", "manage.py", "runserver", "--noreload", f"127.0.0.1:{port}", port=port)
    url = f"http://127.0.0.1:{port}"
    state.write_json(state.RUNTIME_FILE, runtime | {"url": url})
    print_login_details(url)
    print(f"Logs and data are in {state.DATA_DIRECTORY}; delete it to start afresh.")
    print("The traffic so far is simulated. Ctrl-C stops the demo.", flush=True)
    supervisor.wait_until(lambda: supervisor.stopping)


def main() -> None:
    parser = argparse.ArgumentParser("python -m demo_site", description=__doc__)
    parser.add_argument("--full", action="store_true", help="run on temporary PostgreSQL, Redis and Celery")
    parser.add_argument("--port", type=int, default=8000, help="a free one is used if this is taken")
    arguments = parser.parse_args()
    state.DATA_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with (state.DATA_DIRECTORY / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if url := state.read_json(state.RUNTIME_FILE).get("url"):
                print_login_details(url)
            sys.exit("The demo is already running. Stop it first, or set DEMO_DIR to run another beside it.")
        try:
            with ProcessSupervisor() as supervisor:
                serve_demo(supervisor, arguments.full, arguments.port)
        except MissingProgramError as error:
            sys.exit(f"{error}. `make demo` runs without it.")


if __name__ == "__main__":
    main()
