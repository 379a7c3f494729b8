"""The tables that can be exported. Rows are read in batches; only the pages' paths are held whole."""

from collections.abc import Callable, Iterator
from datetime import date, timedelta
from functools import lru_cache
from typing import Any

from recommender import database
from recommender.conf import get_config
from recommender.models.imports import format_visit_id
from recommender.models.orders import Order
from recommender.models.pages import Page
from recommender.models.visits import Visit
from recommender.pipeline import results
from recommender.time_units import DAY
from recommender.url_normalization import MAIN_SITE

Rows = Iterator[tuple[Any, ...]]


class GenerationReplacedError(Exception):
    """A newer run deleted the rows during the export."""


def _load_paths() -> dict[int, str]:
    return dict(Page.objects.iter_rows("path"))


def _iter_rules() -> Rows:
    paths = _load_paths()
    for site in list(Page.objects.values_list("site", flat=True).distinct()):
        sources = (page for (page,) in Page.objects.filter(site=site).iter_rows())
        for source, rules in results.iter_rules(sources):
            for target, direct, indirect, complex_ in rules:
                if source in paths and target in paths:
                    yield site, paths[source], paths[target], direct, indirect, complex_


def _iter_trails() -> Rows:
    paths, trails = _load_paths(), results.query_trails()
    remaining_count = trails.count()
    for _, site, pages, confidence, support in trails.iter_rows("site", "pages", "confidence", "support"):
        remaining_count -= 1
        trail = [paths.get(int(page), "") for page in pages.split()]
        if all(trail):
            yield site, " ".join(trail), confidence, support
    if remaining_count:
        raise GenerationReplacedError("A new run replaced the trails during the export. Export them again.")


def _load_canonical_paths() -> dict[int, str]:
    paths = {page: path for page, path in _load_paths().items() if not get_config().excludes(path)}
    merged = Page.objects.filter(merged_into__isnull=False).iter_rows("merged_into")
    return paths | {page: paths.get(canonical_id, "") for page, canonical_id in merged}


def _iter_orders() -> Rows:
    """Yield one row per item, except for purged or excluded pages."""
    paths, sites = _load_canonical_paths(), dict(Page.objects.iter_rows("site"))
    for order_id, placed_at, pages in Order.objects.iter_rows("placed_at", "pages"):
        name, (day, second) = format_visit_id(order_id), divmod(placed_at, DAY)
        for page in database.unpack_integers(pages):
            if path := paths.get(page):
                yield sites.get(page, MAIN_SITE), name, _format_date(day) + _format_time(second), path


def _iter_visits() -> Rows:
    """Yield one row per page view. The path of an unknown, purged or excluded page is empty."""
    paths = _load_canonical_paths()
    visits = Visit.objects.iter_rows("site", "started", "pages", "seconds")
    for visit_id, site, started, pages, seconds in visits:
        name = format_visit_id(visit_id)
        for page, second in zip(*map(database.unpack_integers, (pages, seconds)), strict=True):
            day, second = divmod(started + second, DAY)
            yield site, name, _format_date(day) + _format_time(second), paths.get(page, "")


@lru_cache(256)
def _format_date(day: int) -> str:
    return f"{date(1970, 1, 1) + timedelta(day)}T"


@lru_cache(DAY)
def _format_time(second: int) -> str:
    return f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}Z"


def _iter_pages() -> Rows:
    return (row[1:] for row in Page.objects.iter_rows("site", "path", "title", "status"))


# Each reader's rows start with their site.
TABLES: dict[str, tuple[tuple[str, ...], Callable[[], Rows]]] = {
    "rules": (("source", "target", "direct", "indirect", "complex"), _iter_rules),
    "trails": (("trail", "confidence", "support"), _iter_trails),
    "visits": (("visit", "time", "path"), _iter_visits),
    "orders": (("order", "time", "path"), _iter_orders),
    "pages": (("path", "title", "status"), _iter_pages),
}


def export_table(name: str) -> tuple[tuple[str, ...], Rows]:
    """Return a header and rows. With several sites, a last column holds the site."""
    header, iter_rows = TABLES[name]
    if Page.objects.exclude(site=MAIN_SITE).exists():
        return (*header, "site"), ((*row[1:], row[0]) for row in iter_rows())
    return header, (row[1:] for row in iter_rows())
