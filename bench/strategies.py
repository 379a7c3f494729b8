"""The CPU time that each strategy adds to a request, through the tag and JSON, beside the default list."""

import io
import json
import time
from statistics import median

import numpy as np
from django.db import connection

from bench import harness, simulate
from bench.clients import EndpointClient, WsgiClient
from bench.page_settings import OVERRIDES
from bench.sites import generate_paths, prepare_site
from recommender.time_units import DAY
lazy from bench import peers
lazy from recommender.analytics.traffic import store_imported_traffic
lazy from recommender.importing.order_writer import ImportedOrder, write_orders
lazy from recommender.models.pages import Page
lazy from recommender.models.state import State
lazy from recommender.pipeline.scheduler import run_mining

ROUND_COUNT = 11
SEEDS = [simulate.format_path(index) for index in (3, 14, 15)]
CASES = {
    **{
        strategy: {"strategy": strategy}
        for strategy in ("next", "similar", "bought_together", "trending", "popular", "recently_viewed")
    },
    "bought_together, 3 seeds": {"strategy": "bought_together", "seed_items": SEEDS},
}


class StrategyEndpointClient(EndpointClient):
    def __init__(self, arguments):
        super().__init__("ours-list")
        self.arguments = arguments

    def build_environ(self, path):
        body = json.dumps({"path": path, **self.arguments}).encode()
        return super().build_environ(path) | {"CONTENT_LENGTH": len(body), "wsgi.input": io.BytesIO(body)}


def create_tag_client(name, arguments):
    seeds = f' seed_items="{" ".join(SEEDS)}"|split_words' if "seed_items" in arguments else ""
    tag = f'{{% load peers recommender %}}{{% recommendations strategy="{arguments["strategy"]}"{seeds} %}}'
    peers.TAGS[f"ours-{name}"] = tag
    return WsgiClient(f"ours-{name}")


def prepare_shop(page_count):
    """Add titles, orders and a surge of traffic to a simulated site, so that every strategy has links."""
    prepare_site(simulate.generate_visits(20 * page_count, page_count))
    pages, random = list(Page.objects.all()), np.random.default_rng(0)
    for page in pages:
        page.title = " ".join(f"word{index}" for index in random.integers(page_count // 10, size=6))
    Page.objects.bulk_update(pages, ["title"], batch_size=500)
    State.invalidate_caches()
    orders = generate_paths(10 * page_count, page_count, 9)
    write_orders([ImportedOrder("", sorted(set(paths)), None, index) for index, paths in enumerate(orders)])
    today = int(time.time()) // DAY
    for day in range(today - 9, today - 1):
        store_imported_traffic(day, {page.id: 10 for page in pages})
    store_imported_traffic(today, {page.id: 100 + index for index, page in enumerate(pages[:40])})
    run_mining()


def measure_cpu_time(client, visits):
    """The mean CPU seconds of a request, which other processes disturb less than elapsed time."""
    start_time = time.thread_time()
    request_count = len(client.time_visits(visits))
    return (time.thread_time() - start_time) / request_count


def measure_added_times(clients, visits):
    """The µs that each client takes beyond a page with no list: the median of interleaved rounds."""
    bare, rounds = WsgiClient("bare"), []
    for client in clients:
        client.time_visits(visits)
    for index in range(ROUND_COUNT):
        bare_time, *times = (measure_cpu_time(each, visits[index::ROUND_COUNT]) for each in (bare, *clients))
        rounds.append([1e6 * (each - bare_time) for each in times])
    return list(map(median, zip(*rounds, strict=True)))


def main():
    page_count = 1000 if harness.parse_arguments().quick else 4000
    with harness.create_project(OVERRIDES, TRUSTED=["^/page/"]):
        connection.settings_dict["CONN_MAX_AGE"] = None
        peers.register.filter("split_words", lambda text: text.split())
        prepare_shop(page_count)
        tag_clients = [create_tag_client(*case) for case in CASES.items()]
        tag_clients[0].wait_for_index()
        visits, rows = generate_paths(220, page_count, 1), []
        tag_times = measure_added_times(tag_clients, visits)
        json_times = measure_added_times(list(map(StrategyEndpointClient, CASES.values())), visits)
        tag_clients[0].verify_responses()
        for name, client, tag_time, json_time in zip(CASES, tag_clients, tag_times, json_times, strict=True):
            tag_ratio, json_ratio = tag_time / tag_times[0], json_time / json_times[0]
            empty = client.empty_count / (2 * sum(map(len, visits)))
            rows.append(
                [
                    name,
                    f"{tag_time:.0f}",
                    f"{tag_ratio:.2f}×",
                    f"{json_time:.0f}",
                    f"{json_ratio:.2f}×",
                    f"{empty:.0%}",
                ]
            )
        header = ["Strategy", "Tag", "÷ next", "JSON", "÷ next", "Empty lists"]
        harness.print_table(f"CPU µs added to a request, {page_count:,} simulated pages", header, rows)


if __name__ == "__main__":
    main()
