"""Explains a recommendation from the published lists, without NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from recommender.conf import get_config
from recommender.pipeline import results
from recommender.ranking.attribution import compute_signal_shares
from recommender.serving.loader import disable_timeout
from recommender.serving.page_filter import PageFilter
from recommender.serving.query import get_path, get_paths
from recommender.serving.service import create_history_context


class TransitivePage(NamedTuple):
    """A page, with the direct confidences from the current page to it and from it to the target."""

    path: str
    first: float
    second: float


@dataclass(frozen=True)
class Explanation:
    shares: dict[str, float]
    """Each signal's share of the undamped score, largest first. Empty if the page is not a candidate."""
    transitive: list[TransitivePage]
    """The pages behind the indirect rule from the current page, strongest first."""


@disable_timeout()
def explain(paths: Sequence[str], target: str, site: str = "") -> Explanation:
    """Explain why `target` is recommended after `paths`, which end with the current page."""
    context = create_history_context(site, [path for path, _ in groupby(get_paths(paths))], [])
    snapshot, site, page_ids = context.snapshot, context.site, [*context.history, context.page_id]
    [page] = snapshot.get_targets([snapshot.find_page_id(site, get_path(target))])
    if page is None or page.navigation or page.id in page_ids:
        return Explanation({}, [])

    if context.ranking == "complex":
        shares = _compute_rule_shares(context.page_id, page.id)
    else:
        history = [(page_id, snapshot.get_list(context.ranking, page_id)) for page_id in page_ids]
        shares = compute_signal_shares(history, page.id, snapshot.get_sequence_model(site))
    if not any(shares.values()):
        page_filter = PageFilter(
            site, context.page.language if context.page else "", page_types=(page.page_type,)
        )
        popular_pages = snapshot.get_popular_pages(page_filter)
        shares = {"popular": 1.0} if page.id in dict(popular_pages) else {}
    rules = results.find_transitive_pages(context.page_id, [page.id])[page.id]
    transitive_pages = snapshot.get_targets([rule.page for rule in rules])
    total = sum(shares.values())
    return Explanation(
        {
            signal: share / total
            for signal, share in sorted(shares.items(), key=lambda item: -item[1])
            if share
        },
        [
            TransitivePage(transitive_page.path, rule.first_confidence, rule.second_confidence)
            for rule, transitive_page in zip(rules, transitive_pages, strict=True)
            if transitive_page
        ],
    )


def _compute_rule_shares(source: int, target: int) -> dict[str, float]:
    alpha = get_config().ALPHA
    for rule in results.load_rules([source]).get(source, []):
        if rule.target == target:
            return {"direct": alpha * rule.direct, "indirect": (1 - alpha) * rule.indirect}
    return {}
