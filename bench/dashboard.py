"""Each dashboard page on a large simulated site: its time, and its queries."""

import statistics
import time
from collections.abc import Iterator

import numpy as np

from bench import harness, simulate

BASE = "/admin/recommender/dashboard/"
DAYS, REPEATS = 90, 5
# Aggregating one visit in this many gives nearly every page its totals.
SAMPLING_INTERVAL = 5


def fill_catalogue(pages: int) -> list[int]:
    """Add a title and 30 links to each page. Return the page ids, most popular first."""
    from django.db.models import Value
    from django.db.models.functions import Concat

    from recommender.models.pages import Page, PageContent

    ids_by_path = dict(Page.objects.values_list("path", "id"))
    ids = np.array([ids_by_path[simulate.format_path(page)] for page in range(pages)], "<i4")
    Page.objects.update(title=Concat(Value("A simulated article about "), "path"))
    links = ids[np.random.default_rng(0).integers(pages, size=(pages, 30))]
    rows = zip(ids.tolist(), map(np.ndarray.tobytes, links), strict=True)
    PageContent.objects.bulk_create(
        [PageContent(page_id=page, links=row, main_links=row) for page, row in rows], 2000
    )
    return list(ids.tolist())


def fill_overrides(ids: list[int]) -> None:
    """Record two lists on each page, and add ten pins and ten blocks, most with wildcards."""
    from recommender.models.overrides import Block, Pin
    from recommender.models.rendered_lists import RenderedLists
    from recommender.models.state import State

    RenderedLists.objects.store_queries(dict.fromkeys(ids, '[{"size": 5}, {"size": 3, "is_trail": true}]'))
    for digit in range(10):
        Pin.objects.create(pattern=f"*{digit}*" if digit else "*", target=simulate.format_path(100 + digit))
        Block.objects.create(pattern=f"*99{digit}/")
    State.invalidate_caches()


def fill_totals(ids: list[int], visits: int) -> float:
    """Aggregate visits that show five links on each page view. Return page views a second."""
    from recommender.analytics.aggregation import aggregate_visits
    from recommender.capture.finished import FinishedVisit, Step

    views, seconds = 0, 0.0
    for day in range(DAYS):
        walks = simulate.generate_visits(visits // DAYS // SAMPLING_INTERVAL, len(ids), day)
        timestamp = time.time() - day * simulate.DAY
        steps = []
        for number, page in enumerate(walks.pages.tolist()):
            shown = [(ids[(page + 1 + position) % len(ids)], position, "next") for position in range(5)]
            clicked = set() if number % 7 else {shown[number % 5][0]}
            steps.append(
                Step(timestamp, simulate.format_path(page), shown=shown, clicked=clicked, page=ids[page])
            )
        edges = walks.starts.tolist()
        finished = [FinishedVisit("", steps[edges[n] : edges[n + 1]], n % 10 == 0) for n in range(len(walks))]
        started = time.perf_counter()
        aggregate_visits(finished)
        views, seconds = views + len(steps), seconds + time.perf_counter() - started
    return views / seconds


def measure_reports(ids: list[int]) -> Iterator[list[object]]:
    from django.contrib.auth.models import User
    from django.db import connection
    from django.test import Client

    from recommender.models.state import state_changed

    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.create_superuser("admin"))
    urls = {
        "The admin's own index": "/admin/",
        "Overview": "/admin/recommender/",
        "Pages": f"{BASE}pages/",
        "Pages, searched": f"{BASE}pages/?q=article+77",
        "Pages, no match": f"{BASE}pages/?q=no+such+page",
        "Pages, the last": f"{BASE}pages/?pages={len(ids) - 25}",
        "The busiest page": f"{BASE}pages/{ids[0]}/",
        "A quiet page": f"{BASE}pages/{ids[len(ids) // 2]}/",
        "Try it, 1 page": f"{BASE}try/?visit={ids[0]}",
        "Try it, 20 pages": f"{BASE}try/?visit={'-'.join(map(str, ids[:400:20]))}",
        "Journeys": f"{BASE}trails/",
        "Journeys, through a page": f"{BASE}trails/?through={simulate.format_path(0)}&links=1",
        "Journeys, a word on every page": f"{BASE}trails/?through=article&links=1",
        "Link audit": f"{BASE}audit/",
        "Pins and blocks": f"{BASE}steering/",
        "A pin on every page": f"{BASE}steering/pins/1/",
        "Diagnostics": f"{BASE}diagnostics/",
        "Performance": f"{BASE}proof/",
        "CSV of all pages": f"{BASE}pages/?csv=pages",
        "CSV of all ignored links": f"{BASE}audit/?csv=ignored",
    }
    queries: list[str] = []

    def record_query(execute, sql, *arguments):  # type: ignore[no-untyped-def]
        queries.append(sql)
        return execute(sql, *arguments)

    # Loads the admin's templates, which no page should be charged for.
    client.get("/admin/")
    baseline = 0.0
    for name, url in urls.items():
        seconds, counts = [], []
        for _ in range(1 if "csv" in url else REPEATS):
            queries.clear()
            # Each request starts with no cached list.
            state_changed.send(None)
            started = time.perf_counter()
            with connection.execute_wrapper(record_query):
                response = client.get(url)
            seconds.append(time.perf_counter() - started)
            counts.append(len(queries))
            assert response.status_code == 200, url
        median = statistics.median(seconds)
        baseline = baseline or median
        yield [
            name,
            f"{1000 * median:.0f}",
            f"{1000 * max(seconds):.0f}",
            f"{median / baseline:.0f}×",
            max(counts),
        ]


def main() -> None:
    visits, pages = (20_000, 2000) if harness.parse_arguments().quick else (1_000_000, 50_000)
    with harness.create_project(TRUSTED=[".*"], HOLDOUT=0.1):
        from django.db import connection

        from recommender.pipeline import scheduler

        simulate.store_visits(simulate.generate_visits(visits, pages), DAYS)
        ids = fill_catalogue(pages)
        rate = fill_totals(ids, visits)
        fill_overrides(ids)
        scheduler.run_mining()
        with connection.cursor() as cursor:
            cursor.execute("VACUUM ANALYZE")
        harness.print_table(
            f"Dashboard, {visits:,} simulated visits on {pages:,} pages",
            ["Page", "Median ms", "Slowest ms", "Beside the admin's index", "Most queries"],
            measure_reports(ids),
        )
        print(f"\nThe daily totals took in {rate:,.0f} views a second.")


if __name__ == "__main__":
    main()
