"""Derives each page's type, object, translations, description and image from its whole site's features."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import batched
from math import ceil

from recommender import database
from recommender.catalogue import bulk
from recommender.catalogue.canonicalization import CrawledPage
from recommender.catalogue.extraction.classification import PageEvidence, classify_pages
from recommender.catalogue.page_features import PageFeatures
from recommender.catalogue.page_types import apply_type_overrides
from recommender.models.pages import Page, PageContent
from recommender.models.state import State

SAMPLE_SIZE = 300
MIN_BOILERPLATE_SHARE = 0.3
"""A description or image that this share of a language's pages has describes the site, not a page."""

_PAGE_COLUMNS = "description", "image", "model_label", "object_id"
_SITE_COLUMNS = "detected_type", "translation_group"


def update_page_metadata(
    site: str, crawled_pages: Mapping[int, CrawledPage], merged: Mapping[int, int], home_ids: Collection[int]
) -> None:
    """Update the pages that have features. `merged` maps each variant's id to its canonical page's."""
    languages = {
        page.id: page.language
        for page in crawled_pages.values()
        if (page.passes or page.allowed) and page.id not in merged
    }
    boilerplate = _find_boilerplate(languages)
    evidence, stored_values, page_changes = {}, {}, {}
    translations = defaultdict(list)
    pages = Page.objects.filter(site=site, content__features__isnull=False)
    for page_id, row, *values in pages.iter_rows("content__features", *_PAGE_COLUMNS, *_SITE_COLUMNS):
        if page_id not in languages:
            continue
        features = PageFeatures._make(row)
        description, image = (
            next((each for each in candidates if each not in boilerplate), "")
            for candidates in (features.descriptions, features.images)
        )
        page_values = [description, image, features.model_label, features.object_id]
        if page_values != values[: len(_PAGE_COLUMNS)]:
            page_changes[page_id] = page_values
        stored_values[page_id] = tuple(values[len(_PAGE_COLUMNS) :])
        translations[features.translation_digest].append(page_id)
        evidence[page_id] = PageEvidence(
            features.group,
            features.declared_type,
            has_object=bool(features.model_label),
            has_form=features.has_form,
            own_length=features.own_length,
            teaser_lengths={merged.get(target, target): length for target, length in features.teasers},
        )

    page_types = classify_pages(evidence, {merged.get(home_id, home_id) for home_id in home_ids})
    translation_groups = _group_translations(translations.values(), languages)
    site_changes = {
        page_id: new_values
        for page_id, old_values in stored_values.items()
        if (new_values := (page_types[page_id].value, translation_groups.get(page_id))) != old_values
    }
    _store_changes(_PAGE_COLUMNS, page_changes)
    _store_changes(_SITE_COLUMNS, site_changes)
    apply_type_overrides()


def _find_boilerplate(languages: Mapping[int, str]) -> set[str]:
    """Return the descriptions and images that many pages share, such as a tagline or a default og:image."""
    ids_by_language = defaultdict(list)
    for page_id, language in sorted(languages.items()):
        ids_by_language[language].append(page_id)
    boilerplate = set[str]()
    for page_ids in ids_by_language.values():
        sample = page_ids[:: ceil(len(page_ids) / SAMPLE_SIZE)]
        contents = PageContent.objects.filter(page__in=sample, features__isnull=False)
        rows = [PageFeatures._make(row or ()) for row in contents.values_list("features", flat=True)]
        counts = Counter(value for features in rows for value in (*features.descriptions, *features.images))
        min_count = max(3, MIN_BOILERPLATE_SHARE * len(rows))
        boilerplate.update(value for value, count in counts.items() if count >= min_count)
    return boilerplate


def _group_translations(groups: Iterable[list[int]], languages: Mapping[int, str]) -> dict[int, int]:
    """Map each page that has a translation to the first id of its group."""
    multilingual = (ids for ids in groups if any(languages[each] != languages[ids[0]] for each in ids))
    return {page_id: ids[0] for ids in multilingual for page_id in ids}


def _store_changes(columns: tuple[str, ...], changes: Mapping[int, Collection[object]]) -> None:
    for batch in batched(changes, 1000):
        with database.atomic():
            bulk.assign_values(Page, columns, {page_id: tuple(changes[page_id]) for page_id in batch})
            State.invalidate_caches()
