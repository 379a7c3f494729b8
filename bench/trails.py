"""The two trail algorithms on the paper's random graphs, as pages, density and the threshold vary."""

import time
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from bench import harness
from recommender.mining import trails


def generate_graph(pages: int, density: int, weights: str) -> csr_array:
    """`density` links a page on average, between pages drawn at random; either weight has a mean of 10."""
    rng = np.random.default_rng(0)
    source, offset = np.divmod(rng.choice(pages * (pages - 1), pages * density, replace=False), pages - 1)
    weight = rng.integers(1, 20, len(source)) if weights == "uniform" else 1 + rng.poisson(9, len(source))
    return csr_array((weight, (source, (source + 1 + offset) % pages)), shape=(pages, pages))


def compare_algorithms(
    pages: int, density: int = 3, confidence: float = 0.2, kind: str = "mean", weights: str = "uniform"
) -> list[object]:
    graph, thresholds = generate_graph(pages, density, weights), trails.Thresholds(confidence, 1, kind)
    seconds, sets = [], []
    for search in trails.mine_incremental_step, trails.mine_depth_first:
        started = time.perf_counter()
        trail_set = search(graph, thresholds)
        seconds.append(time.perf_counter() - started)
        sets.append({tuple(trail) for group in trail_set.by_length for trail in group.pages.tolist()})
    if sets[0] != sets[1]:
        raise AssertionError("The two algorithms disagree")
    times = [f"{1000 * each:,.1f} ms" for each in seconds]
    return [
        f"{pages:,}",
        density,
        confidence,
        kind,
        weights,
        f"{len(sets[0]):,}",
        *times,
        f"{seconds[1] / seconds[0]:.0f}×",
    ]


def iter_rows(pages: int) -> Iterator[list[object]]:
    yield from (compare_algorithms(size) for size in (pages // 10, pages, pages * 10))
    yield from (compare_algorithms(pages, density) for density in (2, 5, 10))
    yield from (compare_algorithms(pages, confidence=confidence) for confidence in (0.6, 0.4, 0.1, 0.05))
    yield compare_algorithms(pages, kind="minimum")
    yield compare_algorithms(pages, weights="Poisson")


if __name__ == "__main__":
    header = ["Pages", "Links a page", "Confidence", "Support", "Weights", "Trails"]
    header += ["Incremental step", "Depth first", "Ratio"]
    harness.print_table(
        "Trails on random graphs", header, iter_rows(1000 if harness.parse_arguments().quick else 10_000)
    )
