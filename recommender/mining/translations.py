"""Lets the translations of a page share what is learnt, by repeating each visit in the other languages."""

import numpy as np

from recommender.mining.cooccurrence import Counts, count_cooccurrences, get_visit_indices
from recommender.mining.sparse import Indices
from recommender.mining.visits import GAP, Visits

MAX_TRANSLATED_VIEWS = 1_000_000
"""The most page views to add. Beyond it, only the newest visits are translated."""


def add_translated_visits(
    counts: Counts, visits: Visits, translation_group: Indices, language: Indices
) -> tuple[Counts, Visits]:
    """Return `counts` and `visits` with the translated visits added, each next to its original."""
    has_translation = np.bincount(translation_group)[translation_group] > 1
    languages = np.unique(language[has_translation])
    if len(languages) < 2:
        return counts, visits
    view_count = MAX_TRANSLATED_VIEWS // (len(languages) - 1)
    first = int(np.searchsorted(visits.starts[:-1], len(visits.pages) - view_count))
    newest = visits[first:]
    visit_indices = get_visit_indices(newest)
    parts, origins = [visits], [np.arange(len(visits))]
    for code in languages:
        is_in_language = language == code
        page_by_group = np.full(visits.page_count, GAP, np.int32)
        page_by_group[translation_group[is_in_language]] = np.flatnonzero(is_in_language)
        is_kept = (newest.pages != GAP) & ~is_in_language[newest.pages]
        pages = np.where(is_kept, page_by_group[translation_group[newest.pages]], np.int32(GAP))
        kept = np.flatnonzero(np.bincount(visit_indices[pages != GAP]) >= 2)
        parts.append(Visits(pages, newest.starts, newest.from_recommendation, visits.page_count).take(kept))
        origins.append(first + kept)
    merged = _concatenate_visits(parts)
    counts += count_cooccurrences(merged[len(visits) :])
    return counts, merged.take(np.argsort(np.concatenate(origins), kind="stable"))


def _concatenate_visits(parts: list[Visits]) -> Visits:
    return Visits(
        np.concatenate([part.pages for part in parts]),
        np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum(),
        np.concatenate([part.from_recommendation for part in parts]),
        parts[0].page_count,
    )
