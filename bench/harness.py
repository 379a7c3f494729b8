"""Shared by the benchmarks: argument parsing, a temporary project and Markdown tables."""

import argparse
import signal
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connections

from demo_site.servers import Postgres, Redis
from tests import settings as base


class Project(NamedTuple):
    postgres: Postgres
    redis: Redis


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="directory of real visits")
    parser.add_argument("--quick", action="store_true", help="small inputs only")
    return parser.parse_args()


def configure_django(database: dict[str, Any], **overrides: Any) -> None:
    values = {name: getattr(base, name) for name in dir(base) if name.isupper()}
    settings.configure(**values | {"DATABASES": {"default": database}} | overrides)
    django.setup()


@contextmanager
def create_project(overrides: dict[str, Any] | None = None, **recommender: Any) -> Iterator[Project]:
    """Yield a migrated project on a temporary PostgreSQL (default settings) and Redis."""
    # Raise KeyboardInterrupt on SIGTERM, so that the servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Postgres() as postgres, Redis() as redis:
        values = {"RECOMMENDER": {"REDIS_URL": redis.url, "PROBE_PUBLIC_URLS": False} | recommender} | (
            overrides or {}
        )
        configure_django(postgres.settings, **values)
        call_command("migrate", verbosity=0)
        yield Project(postgres, redis)
        connections.close_all()


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
