"""Temporary PostgreSQL and Redis on free loopback ports, for the demo, the tests and the benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from signal import SIGCONT, SIGINT, SIGTERM
from typing import Any, Self


class MissingProgramError(Exception):
    pass


def find_program(program: str, package: str) -> str:
    # Debian keeps PostgreSQL's server programs off the PATH.
    directories = [os.environ["PATH"], "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if path := shutil.which(program, path=os.pathsep.join(directories)):
        return path
    raise MissingProgramError(f"{program} is missing: install it, on Debian with `apt-get install {package}`")


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return int(sock.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition: Callable[[], Any], timeout: float = 60) -> Any:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition is still false after timeout={timeout} s.")
        time.sleep(0.05)
    return result


class Server:
    """A subprocess that starts on entering `with` and stops on exit. It can be restarted."""

    stop_signal = SIGTERM

    def __init__(self, command: Sequence[str] = (), port: int | None = None, **options: Any) -> None:
        self.command, self.port, self.options = list(command), port, options
        self.directory = Path(tempfile.mkdtemp(prefix="recommender-"))
        self.log_path = self.directory / "log"

    def is_ready(self) -> bool:
        return self.port is None or is_listening(self.port)

    def start(self) -> None:
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, **self.options)
        wait_until(lambda: self.process.poll() is not None or self.is_ready())
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.command[0]} exited:\n{self.log_path.read_text()}")

    def stop(self) -> None:
        self.process.send_signal(SIGCONT)
        self.process.send_signal(self.stop_signal)
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)


class Redis(Server):
    def __init__(self) -> None:
        port = find_free_port()
        command = [find_program("redis-server", "redis-server"), "--bind", "127.0.0.1", "--port", str(port)]
        super().__init__([*command, "--save", ""], port)
        self.options["cwd"] = self.directory
        self.url = f"redis://127.0.0.1:{port}"


class Postgres(Server):
    stop_signal = SIGINT

    def __init__(self, *settings: str) -> None:
        bin_directory = Path(find_program("initdb", "postgresql")).resolve().parent
        super().__init__(port=find_free_port())
        # A separate session, so that the SIGINT from Ctrl-C reaches only the clients.
        self.options = {"cwd": self.directory, "start_new_session": True}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self.directory, "nobody")
            self.options["user"] = "nobody"
        data_directory = str(self.directory / "data")
        initdb_options = [
            "--no-sync",
            "--auth=trust",
            "--username=postgres",
            "--encoding=UTF8",
            "--no-locale",
        ]
        initdb_command = [str(bin_directory / "initdb"), *initdb_options, data_directory]
        subprocess.run(initdb_command, check=True, capture_output=True, **self.options)
        address_options = ["-h", "127.0.0.1", "-p", str(self.port)]
        self.command = [str(bin_directory / "postgres"), "-D", data_directory, "-k", "", *address_options]
        self.command += [f"--{setting}" for setting in settings]
        self.readiness_command = [str(bin_directory / "pg_isready"), "-q", "-U", "postgres", *address_options]
        self.settings = {
            "ENGINE": "django.db.backends.postgresql",
            "HOST": "127.0.0.1",
            "PORT": self.port,
            "USER": "postgres",
            "NAME": "postgres",
        }

    def is_ready(self) -> bool:
        return subprocess.run(self.readiness_command).returncode == 0
