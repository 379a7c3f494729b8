"""Applies the editors' corrections to the detected page types."""

from collections import defaultdict

from django.db.models import F

from recommender.catalogue import bulk
from recommender.models.overrides import TypeOverride
from recommender.models.pages import Page
from recommender.models.projects import match_sites
from recommender.models.state import State
from recommender.path_patterns import matches_pattern


def apply_type_overrides(min_page_id: int = 0) -> None:
    """Set each `page_type` from the most specific matching TypeOverride, or else from `detected_type`."""
    overridden_types, all_pages = {}, Page.objects.filter(id__gte=min_page_id)
    overrides = TypeOverride.objects.order_by("id").values_list("pattern", "page_type", "project")
    for pattern, page_type, project in sorted(overrides, key=lambda row: ("*" not in row[0], len(row[0]))):
        pages = all_pages if project is None else all_pages.filter(match_sites(project))
        candidates = pages.filter(path__startswith=pattern.partition("*")[0])
        for page_id, path, merged_into in candidates.iter_rows("path", "merged_into"):
            if matches_pattern(pattern, path):
                # An override of one page follows it through a rename.
                overridden_types[merged_into if merged_into and path == pattern else page_id] = page_type
    differing = all_pages.exclude(page_type=F("detected_type")).values_list("id", "detected_type")
    ids_by_type = defaultdict(list)
    for page_id, page_type in (dict(differing) | overridden_types).items():
        ids_by_type[page_type].append(page_id)
    changed_count = sum(
        bulk.update_rows(Page.objects.exclude(page_type=page_type), ids, page_type=page_type)
        for page_type, ids in ids_by_type.items()
    )
    if changed_count:
        State.invalidate_caches()
