"""Mining: the rules beside DuckDB and PyFIM, and whole runs on PostgreSQL."""

import io
import multiprocessing
import resource
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from django.core.management import call_command

from bench import harness, miners, real, simulate
from recommender.mining import rules
from recommender.mining.cooccurrence import count_cooccurrences
from recommender.mining.sparse import THREAD_COUNT, map_threaded, sum_sparse
from recommender.mining.visits import Visits

REAL_DATASETS = ("wikispeedia", "diginetica")
SETTINGS = {"TRUSTED": [".*"]}
RUN_HEADER = ["Run", "Time", "Peak memory", "Result", "Stages, seconds"]


class RunMeasurement(NamedTuple):
    seconds: float
    megabytes: int
    counts: dict[str, int]
    timings: dict[str, float]


def measure_call(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - started, result


def mine_in_memory(visits: Visits) -> dict[str, int]:
    """As a run does it: counted in batches on threads, then ranked and cut to 50 rules a page."""
    size = len(visits) // THREAD_COUNT + 1
    counts = sum_sparse(
        map_threaded(
            count_cooccurrences, (visits[start : start + size] for start in range(0, len(visits), size))
        )
    )
    thresholds, statistics = rules.Thresholds(), Counter[str]()
    direct = rules.compute_direct_rules(counts.cooccurrences, counts.visit_count, thresholds)
    max_transitive = rules.compute_max_transitive(direct)
    blocks = rules.split_sources(direct, np.arange(visits.page_count))
    for block in map_threaded(
        lambda sources: rules.compute_complex_rules(direct, sources, max_transitive, thresholds), blocks
    ):
        statistics.update(block.statistics)
    return {"direct_rules": direct.nnz, "max_T": max_transitive, **statistics}


def compare_miners(name: str, visits: Visits) -> tuple[float, list[object]]:
    ours, statistics = measure_call(mine_in_memory, visits)
    with miners.load_duckdb(visits, THREAD_COUNT) as session:
        duckdb, expected = measure_call(miners.mine_with_duckdb, session)
    transactions = [each.tolist() for each in np.split(visits.pages, visits.starts[1:-1])]
    pyfim, direct = measure_call(
        miners.mine_with_pyfim, [each for each in transactions if len(set(each)) > 1]
    )
    if not expected.items() <= statistics.items() or direct != statistics["direct_rules"]:
        raise AssertionError(f"{name}: we found {statistics}, DuckDB {expected}, PyFIM {direct} direct rules")
    ratios = (f"{peer:.2f} s ({peer / ours:.1f}×)" for peer in (duckdb, pyfim))
    return duckdb, [name, f"{statistics['complex_rules']:,}", f"{ours:.2f} s", *ratios]


def _measure_run(database: dict[str, Any], redis: str) -> RunMeasurement:
    harness.configure_django(database, RECOMMENDER=SETTINGS | {"REDIS_URL": redis})
    from recommender.pipeline import retention, scheduler

    # A worker loads the miners once, not for each run.
    import_module("recommender.pipeline.runner")
    seconds, run = measure_call(scheduler.run_mining)
    # The next minute's cycle deletes what the run replaced, which is part of its cost.
    retention.GRACE_SECONDS = 0
    sweep, _ = measure_call(retention.prune_replaced)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return RunMeasurement(seconds + sweep, peak, run.counts, run.timings | {"sweep": sweep})


def measure_run(project: harness.Project) -> RunMeasurement:
    """One run in a process of its own, so that the peak memory is the run's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(_measure_run, project.postgres.settings, project.redis.url).result()


def format_row(name: str, run: RunMeasurement, comparison: str = "") -> list[object]:
    stages = ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in run.timings.items())
    return [name, f"{run.seconds:.1f} s", f"{run.megabytes:,} MB", comparison, stages]


def iter_real_runs(project: harness.Project, files: list[Path]) -> Iterator[list[object]]:
    for file in files:
        call_command("recommender_import", file, stdout=io.StringIO())
        run = measure_run(project)
        figures = "{direct_rules:,} direct rules, max_T {max_T}, {indirect_pairs:,} indirect pairs"
        yield format_row(file.name.split(".")[0], run, figures.format(**run.counts))
        call_command("flush", interactive=False)


def iter_simulated_runs(
    project: harness.Project, visit_count: int, page_count: int, duckdb_seconds: float | None = None
) -> Iterator[list[object]]:
    """Yield a first run, and a routine run after 1% new visits."""
    simulate.store_visits(simulate.generate_visits(visit_count, page_count))
    first = measure_run(project)
    comparison = f"{first.seconds / duckdb_seconds:.1f}× DuckDB's rules alone" if duckdb_seconds else ""
    yield format_row(f"{visit_count:,} simulated visits, {page_count:,} pages", first, comparison)
    simulate.store_visits(simulate.generate_visits(visit_count // 100, page_count, seed=1), days=1)
    routine = measure_run(project)
    yield format_row("… after 1% new visits", routine, f"{first.seconds / routine.seconds:.1f}× faster")


def main() -> None:
    options = harness.parse_arguments()
    files = [file for name in REAL_DATASETS if (file := options.data / f"{name}.train.csv.gz").exists()]
    files = files[:1] if options.quick else files
    size = (100_000, 5_000) if options.quick else (1_000_000, 50_000)
    rows = [
        compare_miners(file.name.split(".")[0], real.encode_visits(real.read_visits(file), {}))[1]
        for file in files
    ]
    duckdb_seconds, row = compare_miners(f"{size[0]:,} simulated visits", simulate.generate_visits(*size))
    header = ["Visits", "Complex rules", "Ours", "DuckDB", "PyFIM, direct rules only"]
    harness.print_table(f"Exact rules from memory, {THREAD_COUNT} threads", header, [*rows, row])
    with harness.create_project(**SETTINGS) as project:
        runs = chain(iter_real_runs(project, files), iter_simulated_runs(project, *size, duckdb_seconds))
        harness.print_table("Whole runs on PostgreSQL", RUN_HEADER, runs)


if __name__ == "__main__":
    main()
