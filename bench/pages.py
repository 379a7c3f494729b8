"""The time that a list adds to a warm page view, beside the obvious design and django-request."""

import time
from statistics import mean, median

from django.conf import settings
from django.db import connection
from django.test import override_settings

from bench import harness, real, simulate
from bench.clients import AsgiClient, EndpointClient, WsgiClient, get_background_cpu_time
from bench.page_settings import BASE_MIDDLEWARE, OVERRIDES
from bench.sites import convert_to_paths, generate_paths, prepare_obvious_design, prepare_site
from tests import settings as base
lazy from recommender import recommend_for
lazy from recommender.analytics.aggregation import aggregate_visits
lazy from recommender.capture import backends
lazy from recommender.capture.collector import collect_visits

PAGE_COUNT = 1000
HEADER = ["Visits", "Case", "Ours", "Of which background CPU", "Obvious", "django-request", "Obvious ÷ ours"]
CASES = {
    "WSGI, Redis": (WsgiClient, True, "list"),
    "WSGI, no Redis": (WsgiClient, False, "list"),
    "ASGI, Redis": (AsgiClient, True, "list"),
    "`model=`, which half of the pages match": (WsgiClient, True, "model"),
    "`cards.html`": (WsgiClient, True, "cards"),
    "The host's template": (WsgiClient, True, "host"),
    "The host's template, not cacheable": (WsgiClient, True, "dynamic"),
}


def measure_case(visits, round_count, client_class, has_redis, style):
    """Return the µs for HEADER's columns: medians of interleaved rounds, each on different visits."""
    ours = client_class(f"ours-{style}")
    obvious = client_class(f"obvious-{style}", session_engine="cache" if has_redis else "db")
    recorder = client_class("bare", [*BASE_MIDDLEWARE, "request.middleware.RequestMiddleware"])
    bare, rounds = client_class("bare"), []
    ours.wait_for_index()
    for start in range(round_count):
        sample = visits[start::round_count][: 50 if client_class is WsgiClient else 12]
        # The peers have no cache to warm, and are ten times slower.
        peer_sample = sample[: len(sample) // 3]
        ours.time_visits(sample)
        cpu_time = get_background_cpu_time()
        durations = ours.time_visits(sample * 3)
        background_time = (get_background_cpu_time() - cpu_time) / len(durations)
        baseline = mean(bare.time_visits(sample))
        peer_times = [mean(peer.time_visits(peer_sample)) - baseline for peer in (obvious, recorder)]
        # Under ASGI the other threads also run the views.
        background_time *= client_class is WsgiClient
        rounds.append([mean(durations) - baseline + background_time, background_time, *peer_times])
    ours.verify_responses()
    return [1e6 * median(column) for column in zip(*rounds, strict=True)]


def iter_case_rows(name, visits, round_count, cases):
    prepare_obvious_design()
    for label, (client_class, has_redis, style) in cases:
        # Django's ASGI handler runs each request in a new thread, so it cannot keep connections.
        connection.settings_dict["CONN_MAX_AGE"] = None if client_class is WsgiClient else 0
        with override_settings(RECOMMENDER=settings.RECOMMENDER | ({} if has_redis else {"REDIS_URL": None})):
            costs = measure_case(visits, round_count, client_class, has_redis, style)
        yield name, label, *(f"{cost:.0f}" for cost in costs), f"{costs[2] / costs[0]:.1f}×"


def iter_page_rows(options):
    round_count, cases = 7 if options.quick else 15, list(CASES.items())
    for name in real.DATASET_NAMES[: 1 if options.quick else None]:
        if (file := options.data / f"{name}.train.csv.gz").exists():
            indices = {}
            prepare_site(real.encode_visits(real.read_visits(file), indices))
            visits = real.encode_visits(real.read_visits(options.data / f"{name}.test.csv.gz"), indices)
            yield from iter_case_rows(name, convert_to_paths(visits), round_count, cases[:1])
    prepare_site(simulate.generate_visits(20_000, PAGE_COUNT))
    yield from iter_case_rows("Simulated", generate_paths(900, PAGE_COUNT, 1), round_count, cases)


def iter_other_rows():
    durations = []
    for history in [visit[:10] for visit in generate_paths(2000, PAGE_COUNT, 6) if len(visit) >= 10][
        :50
    ] * 20:
        start_time = time.perf_counter()
        recommend_for(history)
        durations.append(time.perf_counter() - start_time)
    yield "`recommend_for`, 10 pages, warm", f"{1e6 * median(durations):.0f} µs"
    durations = EndpointClient("ours-list").time_visits(generate_paths(60, PAGE_COUNT, 2) * 10)
    yield "The JSON endpoint, whole request", f"{1e6 * median(durations):.0f} µs"
    for name, url in ("Redis", settings.RECOMMENDER["REDIS_URL"]), ("the database", None):
        with override_settings(RECOMMENDER=settings.RECOMMENDER | {"REDIS_URL": url, "VISIT_TIMEOUT": 2}):
            backends.event_buffer.flush()
            for backend in backends.list_backends():
                backend.clear()
            view_count = len(WsgiClient("ours-list").time_visits(generate_paths(1000, PAGE_COUNT, 7)))
            time.sleep(2.5)
            start_time = time.perf_counter()
            assert collect_visits(aggregate_visits)
            yield (
                f"Collecting visits from {name}",
                f"{view_count / (time.perf_counter() - start_time):,.0f} views/s",
            )


def main():
    options = harness.parse_arguments()
    overrides = OVERRIDES | {"INSTALLED_APPS": [*base.INSTALLED_APPS, "request"]}
    with harness.create_project(overrides, TRUSTED=["^/page/"], PROBE_PUBLIC_URLS=False) as project:
        cache = {
            "BACKEND": "django.core.cache.backends.redis.RedisCache",
            "LOCATION": f"{project.redis.url}/1",
        }
        with override_settings(CACHES={"default": cache}):
            harness.print_table("µs added to a warm page", HEADER, iter_page_rows(options))
            harness.print_table("Other work", ["Work", "Cost"], iter_other_rows())


if __name__ == "__main__":
    main()
