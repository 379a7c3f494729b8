"""The cost of a command in a process of its own, start-up included."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from django.conf import settings

from bench.harness import Project

COST_HEADER = ["seconds", "CPU seconds", "peak MB"]


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float


def configure_commands(project: Project, directory: Path) -> None:
    """Give `measure_management_command` the database and the RECOMMENDER settings of this process."""
    (directory / "bench_settings.py").write_text(
        f"from tests.settings import *\nDATABASES = {{'default': {project.postgres.settings}}}\n"
        f"RECOMMENDER = {settings.RECOMMENDER}\n"
    )
    os.environ["PYTHONPATH"] = os.pathsep.join([str(directory), os.getcwd()])
    # Start-up is timed, so have bytecode as an installed package does.
    os.environ["PYTHONPYCACHEPREFIX"] = str(directory)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    measure_management_command("recommender_import", os.devnull)
    measure_management_command("recommender_export", "pages")


def measure_command(*command: object, output: Path = Path(os.devnull)) -> Cost:
    started = time.perf_counter()
    with output.open("wb") as sink:
        process = subprocess.Popen(list(map(str, command)), stdout=sink, stdin=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
    if status:
        sys.exit(f"Failed: {command}")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def measure_management_command(*arguments: object, output: Path = Path(os.devnull)) -> Cost:
    return measure_command(
        sys.executable, "-m", "django", *arguments, "--settings", "bench_settings", output=output
    )


def format_cost(cost: Cost) -> list[str]:
    return [f"{cost.seconds:.2f}", f"{cost.cpu:.2f}", f"{cost.megabytes:.0f}"]
