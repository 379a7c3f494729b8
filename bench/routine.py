"""How close routine runs stay to `--force`, over 24 runs of real visits."""

import csv
import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from django.core.management import call_command

import recommender
from bench import harness, real

DATASET_NAMES = ("epa", "wikispeedia", "yoochoose")
RUN_COUNT, COMPARED_RUNS = 24, (12, 24)
RUN_FRACTION = 0.0065
"""The visits added before each run. The 24 together stay just below a refit, which is the worst case."""
LINK_COUNT = 5

type VisitPaths = list[list[str]]


class Links(NamedTuple):
    """The recommended paths at each test step."""

    default: list[list[str]]
    """Given only the current page."""
    personal: list[list[str]]


def import_visits(visits: VisitPaths, first_number: int) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".csv", newline="") as file:
        rows = ((number, path) for number, visit in enumerate(visits, first_number) for path in visit)
        csv.writer(file).writerows([("visit", "path"), *rows])
        file.flush()
        call_command("recommender_import", file.name, stdout=io.StringIO())


def get_links(history: list[str]) -> list[str]:
    return [link.url for link in recommender.recommend_for(history, LINK_COUNT)]


def replay_runs(visits: VisitPaths, histories: VisitPaths, force: bool) -> dict[int, Links]:
    """Return the links after each of COMPARED_RUNS. With `force`, only those runs are executed."""
    from recommender.pipeline import scheduler

    call_command("flush", interactive=False)
    run_size, start, links = int(len(visits) * RUN_FRACTION), 0, {}
    for run_number in range(RUN_COUNT + 1):
        end = len(visits) - (RUN_COUNT - run_number) * run_size
        import_visits(visits[start:end], start)
        start = end
        if not force or run_number in COMPARED_RUNS:
            scheduler.run_mining(force)
        if run_number in COMPARED_RUNS:
            default = [get_links(history[-1:]) for history in histories]
            links[run_number] = Links(default, list(map(get_links, histories)))
    return links


def compare_runs(directory: Path, name: str) -> Iterator[list[object]]:
    train, test = (real.read_visits(directory / f"{name}.{part}.csv.gz") for part in ("train", "test"))
    steps = [(visit[:end], visit[end]) for visit in test for end in range(1, len(visit))]
    histories, next_paths = zip(
        *((history, path) for history, path in steps if path not in history), strict=True
    )
    routine, forced = (replay_runs(train, list(histories), force) for force in (False, True))
    for run_number in COMPARED_RUNS:
        pairs = list(zip(routine[run_number].default, forced[run_number].default, strict=True))
        shared = fmean(len({*ours} & {*expected}) / len(expected) for ours, expected in pairs)
        has_first = fmean(expected[0] in ours for ours, expected in pairs)
        hit_rates = (
            fmean(path in paths for path, paths in zip(next_paths, links[run_number].personal, strict=True))
            for links in (routine, forced)
        )
        yield [name, run_number, *(f"{value:.1%}" for value in (shared, has_first, *hit_rates))]


def main() -> None:
    options = harness.parse_arguments()
    names = [name for name in DATASET_NAMES if (options.data / f"{name}.train.csv.gz").exists()]
    header = ["Visits", "Run", "Links in common", "Has --force's first link", "Hit rate", "With --force"]
    with harness.create_project(TRUSTED=[".*"]):
        rows = (
            row for name in names[: 1 if options.quick else None] for row in compare_runs(options.data, name)
        )
        harness.print_table("Routine runs against --force", header, rows)


if __name__ == "__main__":
    main()
