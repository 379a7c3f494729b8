"""Accuracy on real visits: import a training file, mine, and replay its test file through `recommend_for`."""

import io
import time
from collections.abc import Sequence
from itertools import islice, product

import numpy as np
from django.core.management import call_command
from django.test import override_settings

import recommender
from bench import harness, real
from recommender.mining.cooccurrence import count_pairs, iter_view_pairs
from recommender.mining.evaluation import Accuracy, build_recommender, build_top_lists, replay_visits
from recommender.mining.features import SiteMetadata
from recommender.mining.visits import Visits
from recommender.ranking.codec import MERGED_PAGE_COUNT, decode_list
from recommender.ranking.scored_lists import get_site_list_id
from recommender.ranking.scoring import rank_pages
from recommender.ranking.sequence import SequenceModel

BEST_PEERS = {"epa": 46.6, "wikispeedia": 52.5, "yoochoose": 43.1, "diginetica": 22.4, "fifa": 68.6}
"""Recorded hit rates, not measured by this run: docs/accuracy.md says whose they are."""
SETTINGS = {"TRUSTED": [".*"]}
DAMPING_VALUES = 0, 3
MAX_RULE_DISTANCE = 10


def measure_accuracy(visits: list[list[str]], ranking: str, damping: int) -> Accuracy:
    paths = sorted({path for visit in visits for path in visit})
    page_indices = {path: number for number, path in enumerate(paths)}

    def get_index(path: str) -> int:
        if path not in page_indices:
            page_indices[path] = len(paths)
            paths.append(path)
        return page_indices[path]

    def recommend_pages(visit: Sequence[int], shown: Sequence[Sequence[int]]) -> list[int]:
        earlier = [[paths[page] for page in links] for links in shown[:damping]]
        return [
            get_index(link.url) for link in recommender.recommend_for([paths[p] for p in visit], 5, earlier)
        ]

    with override_settings(RECOMMENDER=SETTINGS | {"RANKING": ranking, "DAMPING_PAGES": damping}):
        return replay_visits(
            recommend_pages, Visits.from_lists([list(map(get_index, visit)) for visit in visits], len(paths))
        )


def measure_peers(train: list[list[str]], test: list[list[str]]) -> dict[tuple[str, int], Accuracy]:
    """Replay a Markov chain and sequential rules through our own damping and popular-page fill."""
    page_indices: dict[str, int] = {}
    all_visits = real.encode_visits(train + test, page_indices)
    visits, test_visits, page_count = all_visits[: len(train)], all_visits[len(train) :], len(page_indices)
    pairs = iter_view_pairs(visits, MAX_RULE_DISTANCE, np.ones(len(visits.pages), np.bool_))
    rules_by_distance = [
        count_pairs(visits.pages[views], visits.pages[views + distance], (page_count, page_count)) / distance
        for distance, views in enumerate(pairs, 1)
    ]
    view_counts, sources = np.bincount(visits.pages, minlength=page_count), np.unique(test_visits.pages)
    site, results = SiteMetadata(view_counts > 0, np.zeros(page_count, np.int32)), {}
    for name, scores in ("Markov", rules_by_distance[0]), ("sequential rules", sum(rules_by_distance)):
        rows = scores[sources]
        # Break ties by popularity.
        rows.data += 1e-3 * view_counts[rows.indices] / view_counts.max()
        lists = build_top_lists(rows, sources, 100)
        for damping in DAMPING_VALUES:
            recommend = build_recommender(lists, view_counts, site, 5, damping)
            results[name, damping] = replay_visits(recommend, test_visits)
    return results


def time_ranking(visits: list[list[str]]) -> list[str]:
    """Return the CPU microseconds to rank five links from decoded lists, without and with the model."""
    from recommender.models.pages import Page
    from recommender.models.runs import RecommendationList
    from recommender.models.state import State

    ids, generation = dict(Page.objects.values_list("path", "id")), State.load().generation
    long_visits = [
        [ids.get(path, 0) for path in visit] for visit in visits if len(visit) >= MERGED_PAGE_COUNT
    ][:200]
    load_lists = RecommendationList.objects.load_lists
    stored = load_lists(generation, "blend", list({page for visit in long_visits for page in visit}))
    lists = {page: decode_list("blend", data) for page, data in stored.items() if data}
    histories = [[(page, lists.get(page)) for page in visit] for visit in long_visits]
    models = map(SequenceModel, load_lists(generation, "sequence", [get_site_list_id("")]).values())

    def time_histories(model: SequenceModel | None) -> float:
        started = time.process_time()
        for history in histories:
            list(islice(rank_pages(history, [], {}, False, model), 5))
        return (time.process_time() - started) / len(histories) * 1e6

    variants = [None, *models]
    rounds = [list(map(time_histories, variants)) for _ in range(20)]
    return [*(f"{microseconds:.0f}" for microseconds in np.min(rounds, axis=0)), "no model"][:2]


def main() -> None:
    options, headline, damping_rows, times = harness.parse_arguments(), [], [], []
    with harness.create_project(**SETTINGS):
        for name in ["epa"] if options.quick else BEST_PEERS:
            train_file, test_file = (options.data / f"{name}.{part}.csv.gz" for part in ("train", "test"))
            if not train_file.exists():
                continue
            call_command("flush", interactive=False)
            call_command("recommender_import", train_file, verbosity=0)
            call_command("recommender_mine", stdout=io.StringIO())
            visits = real.read_visits(test_file)
            results = {
                case: measure_accuracy(visits, *case)
                for case in product(("blend", "complex"), DAMPING_VALUES)
            }
            results |= measure_peers(real.read_visits(train_file), visits)
            hit_rate, low, high = (100 * value for value in results["blend", 0].hit_rate)
            step_count, peer = f"{results['blend', 0].step_count:,}", BEST_PEERS[name]
            headline.append(
                [
                    name,
                    step_count,
                    f"{hit_rate:.1f} ({low:.1f}–{high:.1f})",
                    peer,
                    f"{hit_rate / peer - 1:+.1%}",
                ]
            )
            for case, accuracy in results.items():
                metrics = accuracy.hit_rate, accuracy.mrr, accuracy.offered
                damping_rows.append([name, *case, *(f"{100 * metric.value:.1f}" for metric in metrics)])
            times.append([name, *time_ranking(visits)])

    header = ["Set", "Steps", "Blend", "Best peer (recorded)", "Gain"]
    harness.print_table("Hit rate at 5 without damping, %", header, headline)
    header = ["Set", "Ranking", "K", "Hit rate", "MRR", "Offered in the visit"]
    harness.print_table("Damping, %", header, damping_rows)
    header = ["Set", "Merge", "With the sequence model"]
    harness.print_table(f"Ranking a visit of {MERGED_PAGE_COUNT} or more pages, µs", header, times)


if __name__ == "__main__":
    main()
