"""The pages that a list may hold, as a predicate and as SQL."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from django.apps import apps
from django.core.signals import setting_changed
from django.dispatch import receiver
from msgspec import Struct

from recommender.models.pages import PageType, list_model_labels
from recommender.serving.links import PageMetadata
from recommender.serving.query import RecommendationQuery
from recommender.url_normalization import list_language_variants

ITEM, INDEX = PageType.ITEM.value, PageType.INDEX.value


class PageFilter(Struct, frozen=True, cache_hash=True):
    """An empty field matches every page."""

    site: str
    language: str = ""
    prefixes: tuple[str, ...] = ()
    model_labels: tuple[str, ...] = ()
    page_types: tuple[str, ...] = ()

    def matches_scope(self, page: PageMetadata) -> bool:
        """Test all but the page's type."""
        return (
            page.site == self.site
            and (page.language == self.language or not self.language or not page.language)
            and (not self.prefixes or page.path.startswith(self.prefixes))
            and (not self.model_labels or page.model_label in self.model_labels)
        )

    def build_condition(self, *, is_sqlite: bool) -> tuple[str, list[Any]]:
        conditions, parameters = ["site = %s AND NOT navigation"], list[Any]([self.site])
        languages = (self.language, "") if self.language else ()
        for column, values in (
            ("language", languages),
            ("model_label", self.model_labels),
            ("page_type", self.page_types),
        ):
            if values:
                conditions.append(f"{column} IN ({', '.join(['%s'] * len(values))})")
                parameters += values
        if self.prefixes:
            # Paths are ASCII. PostgreSQL's collations rule out the faster form.
            test = "path BETWEEN %s AND %s" if is_sqlite else "substr(path, 1, %s) = %s"
            conditions.append(f"({' OR '.join([test] * len(self.prefixes))})")
            for prefix in self.prefixes:
                parameters += (prefix, prefix + "\x7f") if is_sqlite else (len(prefix), prefix)
        return " AND ".join(conditions), parameters


@lru_cache(256)
def build_page_filter(site: str, language: str, ranking: str, query: RecommendationQuery) -> PageFilter:
    # The paper's ranking knows no page types.
    page_types = () if ranking == "complex" else (ITEM, INDEX) if query.include_index_pages else (ITEM,)
    model_labels = list_model_labels(apps.get_model(query.model)) if query.model else ()
    prefixes = add_language_variants([query.within] if query.within else [], language)
    return PageFilter(site, language, prefixes, tuple(model_labels), page_types)


def add_language_variants(paths: Iterable[str], language: str) -> tuple[str, ...]:
    return tuple(variant for path in paths for variant in (path, *list_language_variants(path, language)))


@receiver(setting_changed)
def _clear_cache(**kwargs: Any) -> None:
    build_page_filter.cache_clear()
