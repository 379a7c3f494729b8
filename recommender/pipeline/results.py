"""Read the published generation by page id, without NumPy."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import batched
from typing import NamedTuple

from django.db.models import Q

from recommender import database
from recommender.models.base import BaseQuerySet
from recommender.models.runs import RecommendationList, Run, SiteRun, Trail
from recommender.models.state import State
from recommender.ranking.codec import Rule, RuleList


class Steps(NamedTuple):
    """The weight of each link that visitors followed from and to a page, in descending order."""

    outgoing: dict[int, int]
    incoming: dict[int, int]


class TransitivePage(NamedTuple):
    page: int
    # direct(source → page) and direct(page → target); their product is the partial confidence.
    first_confidence: float
    second_confidence: float


def get_published_run() -> Run | None:
    return Run.objects.filter(pk=State.load().generation).first()


def load_rules(page_ids: Iterable[int]) -> dict[int, list[Rule]]:
    """Return the stored rules of each page that has any, best first."""
    return dict(iter_rules(page_ids))


def iter_rules(page_ids: Iterable[int]) -> Iterator[tuple[int, list[Rule]]]:
    """Stream the items of `load_rules` in the order of `page_ids`."""
    for page_id, data in _iter_lists(RecommendationList.Kind.RULES, page_ids):
        yield page_id, RuleList(data).decode_rules()


def load_steps(page_ids: Iterable[int]) -> dict[int, Steps]:
    steps = {}
    for page_id, data in _iter_lists(RecommendationList.Kind.STEPS, page_ids):
        outgoing_count, *values = database.unpack_integers(data)
        links = list(zip(values[::2], values[1::2], strict=True))
        steps[page_id] = Steps(dict(links[:outgoing_count]), dict(links[outgoing_count:]))
    return steps


def load_direct_rules(page_ids: Iterable[int]) -> Iterator[tuple[int, dict[int, float]]]:
    """Yield the confidences of all direct rules from each page, regardless of RULES_PER_PAGE."""
    for page_id, data in _iter_lists(RecommendationList.Kind.DIRECT, page_ids):
        visit_count, *values = database.unpack_integers(data)
        yield page_id, {target: count / visit_count for target, count in batched(values, 2)}


def find_transitive_pages(source: int, targets: Collection[int]) -> dict[int, list[TransitivePage]]:
    """Return the transitive pages from `source` to each target, by descending partial confidence."""
    pages_by_target: dict[int, list[TransitivePage]] = {target: [] for target in targets}
    first_rules = dict(load_direct_rules([source])).get(source, {})
    for page_id, second_rules in load_direct_rules(first_rules):
        for target in second_rules.keys() & pages_by_target.keys() - {source}:
            pages_by_target[target].append(
                TransitivePage(page_id, first_rules[page_id], second_rules[target])
            )
    for pages in pages_by_target.values():
        pages.sort(key=lambda page: -page.first_confidence * page.second_confidence)
    return pages_by_target


def query_trails(site: str | None = None, page: int | None = None) -> BaseQuerySet[Trail]:
    """Return the published trails, optionally only those of `site` or those through `page`."""
    trails = Trail.objects.filter(generation=State.load().generation)
    trails = trails if site is None else trails.filter(site=site)
    return trails if page is None else trails.filter(pages__contains=f" {page} ")


def load_unlinked_rules(site: str) -> list[tuple[int, Rule]]:
    """Return (source, rule) for the strongest rules between pages of which neither links to the other."""
    rows = SiteRun.objects.filter_published().filter(site=site).values_list("unlinked", flat=True).first()
    return [(source, Rule(*rule)) for source, *rule in rows or []]


def count_visits_by_day(*site_conditions: Q) -> dict[int, int]:
    """Return the number of mined visits for each day since the Unix epoch."""
    visit_counts = Counter[int]()
    for days in SiteRun.objects.filter_published().filter(*site_conditions).values_list("days", flat=True):
        visit_counts.update(dict(days))
    return dict(sorted(visit_counts.items()))


def _iter_lists(kind: str, page_ids: Iterable[int]) -> Iterator[tuple[int, bytes]]:
    # The generation is read for each batch, because a long export may outlast it.
    for batch in batched(page_ids, database.MAX_PARAMETERS):
        lists = RecommendationList.objects.load_lists(State.load().generation, kind, batch)
        yield from ((page_id, lists[page_id]) for page_id in batch if page_id in lists)
