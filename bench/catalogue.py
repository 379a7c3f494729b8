"""Times the crawl on simulated sites, beside the site's own time to serve the same pages."""

import threading
import time
from collections.abc import Callable, Iterator
from unittest.mock import patch

from django.core.handlers.wsgi import WSGIHandler
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.http import Http404, HttpRequest, HttpResponse
from django.test import Client, override_settings
from django.urls import re_path

from bench import harness

MENU = "".join(f'<li><a href="/section/{n}/">Section {n}</a></li>' for n in range(30))
WORDS = "<p>The tide goes out over the flats, and the waders follow it to feed.</p>" * 100
site = {"pages": 0, "edition": 0}


def serve_page(request: HttpRequest) -> HttpResponse:
    """A page of 10 kB with 30 menu links and 20 of its own."""
    size, path = site["pages"], request.path
    if path == "/sitemap.xml":
        entries = "".join(f"<url><loc>https://localhost/item/{n}/</loc></url>" for n in range(size))
        return HttpResponse(f"<urlset>{entries}</urlset>", "application/xml")
    if not path.endswith("/"):
        raise Http404
    seed = sum(map(ord, path)) + int("0" + "".join(filter(str.isdigit, path))) * 31 + site["edition"]
    links = "".join(f'<a href="/item/{(seed + n * n * 97) % size}/">More</a>' for n in range(20))
    return HttpResponse(f"<title>{path} | Shore</title><nav>{MENU}</nav><main>{WORDS}{links}</main>")


urlpatterns = [re_path("", serve_page)]


def measure_seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def clear_catalogue() -> None:
    from recommender import database

    with database.get_connection().cursor() as cursor:
        cursor.execute(
            "TRUNCATE recommender_host, recommender_crawlstate, recommender_linksource, recommender_page "
            "CASCADE"
        )


def measure_crawl(size: int) -> tuple[object, ...]:
    from recommender.catalogue.crawler.cycle import run_crawl_cycle
    from recommender.catalogue.pages import request_recrawl

    clear_catalogue()
    site.update(pages=size, edition=0)
    client = Client(headers={"host": "localhost"})
    client.get("/")
    bare = measure_seconds(lambda: [client.get(f"/item/{n}/") for n in range(300)]) / 300
    started, requests, cycles = time.perf_counter(), 0, 0
    while made := run_crawl_cycle():
        requests, cycles = requests + made, cycles + 1
    first = time.perf_counter() - started
    idle = min(measure_seconds(run_crawl_cycle) for _ in range(3))
    site["edition"] = 1
    request_recrawl("", "/item/1/")
    changed = measure_seconds(run_crawl_cycle)
    each = first / requests
    return (
        f"{size:,}",
        f"{first:.1f} s in {cycles}",
        f"{each * 1000:.2f} ms",
        f"{each / bare:.1f}×",
        f"{idle * 1000:.0f} ms",
        f"{changed * 1000:.0f} ms",
    )


class SilentRequestHandler(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *args: object) -> None:
        pass


def measure_probe(size: int) -> Iterator[tuple[str, str, str]]:
    """Probe a server on loopback, with no TLS and no proxy, so a real network's latency comes on top."""
    from recommender.catalogue.crawler import probe
    from recommender.catalogue.crawler.cycle import crawl_until_complete
    from recommender.models.pages import Page, ProbeStatus

    site.update(pages=size, edition=0)
    with ThreadedWSGIServer(("127.0.0.1", 0), SilentRequestHandler) as server:
        server.set_app(WSGIHandler())
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for label, is_enabled, interval in (
            ("Off", False, 0.0),
            ("On, with no pacing", True, 0.0),
            ("On", True, probe.MIN_INTERVAL_SECONDS),
        ):
            clear_catalogue()
            keys = {"SITE_URL": f"http://127.0.0.1:{server.server_port}", "PROBE_PUBLIC_URLS": is_enabled}
            with override_settings(RECOMMENDER=keys), patch.object(probe, "MIN_INTERVAL_SECONDS", interval):
                seconds = measure_seconds(crawl_until_complete)
            probed_count = Page.objects.filter(probe_status=ProbeStatus.PASSED).count()
            yield label, f"{seconds / Page.objects.count() * 1000:.1f} ms", f"{probed_count:,}"
        server.shutdown()


def measure_bulk_paths(size: int) -> Iterator[tuple[str, str]]:
    from recommender.catalogue.crawler.cycle import run_crawl_cycle
    from recommender.catalogue.pages import get_or_create_page_ids
    from recommender.models.pages import Page

    site.update(pages=10)
    clear_catalogue()
    paths = [f"/members/{n}/" for n in range(size)]
    with override_settings(RECOMMENDER={"TRUSTED": ["^/members/"], "PROBE_PUBLIC_URLS": False}):
        yield (
            f"Import {size:,} new trusted paths",
            f"{measure_seconds(lambda: get_or_create_page_ids('', paths, imported=True)):.2f} s",
        )
        yield (
            "Look them up again",
            f"{measure_seconds(lambda: get_or_create_page_ids('', paths, imported=True)):.2f} s",
        )
        yield "First cycle after that", f"{measure_seconds(run_crawl_cycle):.2f} s"
        yield "Idle cycle", f"{measure_seconds(run_crawl_cycle):.2f} s"
    clear_catalogue()
    batches = ([f"/invented/{batch}/{n}" for n in range(5000)] for batch in range(size // 1000))
    seconds = measure_seconds(lambda: [get_or_create_page_ids("", batch) for batch in batches])
    yield (
        f"{size * 5:,} invented paths in live visits",
        f"{seconds:.1f} s, {Page.objects.count():,} rows kept",
    )


def main() -> None:
    quick = harness.parse_arguments().quick
    with harness.create_project({"ROOT_URLCONF": __name__}):
        harness.print_table(
            "Crawling a simulated site",
            [
                "Pages",
                "All pages, in cycles",
                "A page",
                "× serving it",
                "Idle cycle",
                "Cycle with a changed page",
            ],
            map(measure_crawl, (100, 2000) if quick else (100, 5000, 50_000)),
        )
        harness.print_table("The probe", ["Probe", "A page", "Pages probed"], measure_probe(500))
        harness.print_table(
            "Paths in bulk", ["Job", "Time"], measure_bulk_paths(20_000 if quick else 200_000)
        )


if __name__ == "__main__":
    main()
