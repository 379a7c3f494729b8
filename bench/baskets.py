"""`bought_together`: its hit rate on real orders, and the cost of importing and mining simulated ones."""

import csv
import gzip
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from django.core.management import call_command

from bench import harness, simulate
from bench.commands import COST_HEADER, configure_commands, format_cost, measure_management_command

PEERS = {"retail-orders": "10.65 (EASE)"}


def measure_hit_rate(test_file: Path) -> tuple[int, float]:
    """Use each order's first one, two and three items as the basket, and ask for the next among 5 links."""
    from recommender import recommend_for

    orders = defaultdict(list)
    with gzip.open(test_file, "rt") as text:
        for row in csv.DictReader(text):
            orders[row["order"]].append(row["path"])
    hits = [
        paths[size] in [link.url for link in recommend_for(paths[:size], 5, strategy="bought_together")]
        for paths in orders.values()
        for size in range(1, min(len(paths), 4))
    ]
    return len(hits), 100 * sum(hits) / len(hits)


def write_simulated_orders(file: Path, order_count: int, item_count: int) -> None:
    orders = simulate.generate_visits(order_count, item_count)
    names = np.repeat(np.arange(order_count), np.diff(orders.starts))
    with file.open("w") as text:
        text.write("order,path\n")
        text.writelines(
            f"{name},/item/{item}/\n"
            for name, item in zip(names.tolist(), orders.pages.tolist(), strict=True)
        )


def main() -> None:
    options, hit_rates, costs = harness.parse_arguments(), [], []
    order_count, item_count = (50_000, 5000) if options.quick else (1_000_000, 50_000)
    with harness.create_project(TRUSTED=["^/item/"]) as project, tempfile.TemporaryDirectory() as directory:
        for train_file in sorted(options.data.glob("*orders.train.csv.gz")):
            name = train_file.name.partition(".")[0]
            call_command("recommender_import", "--orders", str(train_file), verbosity=0)
            call_command("recommender_mine", verbosity=0)
            basket_count, hit_rate = measure_hit_rate(options.data / f"{name}.test.csv.gz")
            hit_rates.append([name, f"{basket_count:,}", f"{hit_rate:.2f}", PEERS.get(name, "")])
            call_command("flush", interactive=False)
        harness.print_table(
            "bought_together, hit rate at 5, %", ["Set", "Baskets", "Ours", "Best peer (recorded)"], hit_rates
        )
        write_simulated_orders(file := Path(directory, "orders.csv"), order_count, item_count)
        configure_commands(project, Path(directory))
        for label, *arguments in (
            ("Import", "recommender_import", "--orders", str(file)),
            ("The same import again", "recommender_import", "--orders", str(file)),
            ("Mine", "recommender_mine"),
        ):
            costs.append([label, *format_cost(measure_management_command(*arguments))])
        title = f"{order_count:,} simulated orders of {item_count:,} items"
        harness.print_table(title, ["command", *COST_HEADER], costs)


if __name__ == "__main__":
    main()
