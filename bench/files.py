"""Importing beside GoAccess, and exporting, through the commands themselves: python -m bench.files"""

import json
import random
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

from django.db import connection

from bench import harness
from bench.commands import (
    COST_HEADER,
    Cost,
    configure_commands,
    format_cost,
    measure_command,
    measure_management_command,
)
from bench.log_formats import COMBINED, OTHER_FORMATS, LogFormat
from demo_site.servers import find_program

PAGES, DAYS = 20_000, 30
SYSTEMS = ("Windows NT 10.0; Win64; x64", "Macintosh; Intel Mac OS X 10_15_7", "Linux; Android 14; K")
AGENTS = [
    f"Mozilla/5.0 ({system}) AppleWebKit/537.36 (KHTML, like Gecko) "
    f"Chrome/{130 - n // 20}.0.{6000 + n}.0 Safari/537.36"
    for n in range(500)
    for system in SYSTEMS
]
BOT = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"


def simulate_requests(line_count: int, assets: int) -> Iterator[tuple[int, float, str]]:
    """Simulated (visit, time, path), with up to `assets` requests for files after each page."""
    rng = random.Random(line_count)
    weights = list(accumulate(1 / rank for rank in range(1, PAGES + 1)))
    now, pause = time.time() - (DAYS + 5) * 86_400, DAYS * 86_400 * 3.5 * (1 + assets / 2) / line_count
    for visit in range(line_count):
        now += pause
        for step, page in enumerate(rng.choices(range(PAGES), cum_weights=weights, k=rng.randint(1, 6))):
            timestamp = now + 40 * step + rng.randrange(30)
            yield visit, timestamp, f"/articles/on-topic-{page}/"
            for asset in range(rng.randint(0, assets)):
                yield visit, timestamp, f"/static/site-{asset}.css" if asset else f"/media/{page}.jpg"


def write_log(path: Path, line_count: int, assets: int, template: str = COMBINED.template) -> Path:
    with path.open("w") as file:
        last_visit, last_page = -1, ""
        for visit, timestamp, url in islice(simulate_requests(line_count, assets), line_count):
            visit_hash = visit * 2_654_435_761 % 2**32
            values = {
                "address": ".".join(map(str, [11 + visit_hash % 80, *visit_hash.to_bytes(4)[:3]])),
                "agent": BOT if visit % 10 == 0 else AGENTS[visit_hash % len(AGENTS)],
                "time": datetime.fromtimestamp(timestamp, UTC),
                "unix_time": timestamp,
                "url": url,
                "referrer": f"https://example.com{last_page}"
                if visit == last_visit
                else "https://www.google.com/",
                "number": visit % 997,
            }
            file.write(template.format_map(values) + "\n")
            if url.startswith("/articles/"):
                last_visit, last_page = visit, url
    return path


def write_csv(path: Path, line_count: int) -> Path:
    with path.open("w") as file:
        file.write("visit,time,path\n")
        for visit, timestamp, url in islice(simulate_requests(line_count, 0), line_count):
            file.write(f"{visit},{datetime.fromtimestamp(int(timestamp), UTC).isoformat()},{url}\n")
    return path


def measure_first_import(path: Path, *options: str) -> Cost:
    with connection.cursor() as cursor:
        cursor.execute("TRUNCATE recommender_visit, recommender_page, recommender_traffictotal CASCADE")
        cost = measure_management_command("recommender_import", path, *options)
        cursor.execute("SELECT 1 FROM recommender_visit LIMIT 1")
        assert cursor.fetchone()
    return cost


def compare_with_goaccess(log: Path, line_count: int, log_format: LogFormat, cost: Cost) -> list[str]:
    report = log.with_name("report.json")
    options = [f"--log-format={log_format.goaccess_format}", *log_format.goaccess_options]
    goaccess_cost = measure_command(
        find_program("goaccess", "goaccess"),
        log,
        *options,
        "--no-global-config",
        "--no-progress",
        "-o",
        report,
    )
    assert json.loads(report.read_text())["general"]["valid_requests"] == line_count
    ratios = goaccess_cost.seconds / cost.seconds, goaccess_cost.cpu / cost.cpu
    return [f"{goaccess_cost.seconds:.2f}", *(f"{ratio:.1f}×" for ratio in ratios)]


def benchmark_logs(directory: Path, sizes: list[int]) -> Iterator[list[str]]:
    for line_count in sizes:
        for label, assets in (("1 in 3", 4), ("all", 0)):
            log = write_log(directory / "access.log", line_count, assets)
            cost, repeat_cost = (
                measure_first_import(log),
                measure_management_command("recommender_import", log),
            )
            comparison = ["not run"] * 3
            if line_count <= 1_000_000:
                comparison = compare_with_goaccess(log, line_count, COMBINED, cost)
            yield [f"{line_count:,}", label, *format_cost(cost), f"{repeat_cost.seconds:.2f}", *comparison]


def benchmark_formats(directory: Path, line_count: int) -> Iterator[list[str]]:
    for name, log_format in OTHER_FORMATS.items():
        log = write_log(directory / "access.log", line_count, 4, log_format.template)
        cost = measure_first_import(log, *log_format.import_options)
        yield [name, *format_cost(cost), *compare_with_goaccess(log, line_count, log_format, cost)]


def benchmark_tables(directory: Path, sizes: list[int]) -> Iterator[list[str]]:
    for line_count in sizes:
        yield [
            "import CSV",
            f"{line_count:,}",
            *format_cost(measure_first_import(write_csv(directory / "visits.csv", line_count))),
        ]
        measure_management_command("recommender_mine")
        for name in ("visits", "rules", "trails", "pages"):
            cost = measure_management_command("recommender_export", name, output=directory / "out.csv")
            with (directory / "out.csv").open() as file:
                yield [f"export {name}", f"{sum(1 for _ in file) - 1:,}", *format_cost(cost)]


def main() -> None:
    quick = harness.parse_arguments().quick
    sizes = [10_000, 100_000] if quick else [10_000, 1_000_000]
    keys: dict[str, Any] = {"TRUSTED": ["^/articles/"], "TRAIL_MIN_CONFIDENCE": 0.02}
    with harness.create_project(**keys) as project, tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        configure_commands(project, directory)
        measure_first_import(write_log(directory / "access.log", 1000, 4))
        harness.print_table(
            "Importing a simulated combined log into PostgreSQL, start-up included",
            [
                "lines",
                "that are pages",
                *COST_HEADER,
                "again, seconds",
                "GoAccess, seconds",
                "speed-up",
                "in CPU",
            ],
            benchmark_logs(directory, sizes if quick else [*sizes, 10_000_000]),
        )
        harness.print_table(
            f"Importing {sizes[-1]:,} simulated lines of other formats, 1 in 3 of them pages",
            ["format", *COST_HEADER, "GoAccess, seconds", "speed-up", "in CPU"],
            benchmark_formats(directory, sizes[-1]),
        )
        harness.print_table(
            "CSV in and out, simulated", ["command", "rows", *COST_HEADER], benchmark_tables(directory, sizes)
        )


if __name__ == "__main__":
    main()
