"""Bulk reads and writes of catalogue rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import batched
from typing import Any

from django.db import IntegrityError
from django.db.models import Max, QuerySet

from recommender import database
from recommender.database import MAX_PARAMETERS
from recommender.models.pages import LinkSource, Page


def lookup_ids(model: type[Page | LinkSource], site: str, paths: Collection[str]) -> dict[str, int]:
    """Return the id of each of `paths` that has a row."""
    if not paths:
        return {}
    rows = model.objects.filter(site=site)
    if len(paths) > 2000 and rows.count() < 10 * len(paths):
        requested_paths = set(paths)
        return {path: pk for path, pk in rows.values_list("path", "id") if path in requested_paths}
    return {
        path: pk
        for batch in batched(paths, MAX_PARAMETERS)
        for path, pk in rows.filter(path__in=batch).values_list("path", "id")
    }


def insert_pages(site: str, columns: Sequence[str], new: Mapping[str, Sequence[Any]]) -> dict[str, int]:
    """Insert pages, given the values of `columns` for each path, and return their ids."""
    if not new:
        return {}
    pages = Page.objects.all()
    last = pages.aggregate(last=Max("id"))["last"] or 0
    try:
        database.insert_rows(Page, ["site", "path", *columns], ((site, path, *new[path]) for path in new))
    except IntegrityError:
        # An import and the worker inserted the same path concurrently.
        existing_ids = lookup_ids(Page, site, new)
        if not existing_ids:
            raise
        return existing_ids | insert_pages(
            site, columns, {path: new[path] for path in new if path not in existing_ids}
        )
    added = pages.filter(id__gt=last).values_list("site", "path", "id")
    return {path: pk for row_site, path, pk in added if row_site == site and path in new}


def update_rows(rows: QuerySet[Any], ids: Iterable[int], **values: Any) -> int:
    return sum(rows.filter(pk__in=batch).update(**values) for batch in batched(ids, MAX_PARAMETERS))


def assign_values(
    model: type[Page | LinkSource], columns: Sequence[str], values: Mapping[int, Sequence[Any]]
) -> None:
    """Set `columns` to each row's own `values`. The ORM's bulk_update takes ten times as long."""
    if not values:
        return
    db = database.get_connection()
    changes = ", ".join(f"{db.ops.quote_name(column)} = %s" for column in columns)
    with database.atomic(), db.cursor() as cursor:
        cursor.executemany(
            f"UPDATE {model._meta.db_table} SET {changes} WHERE id = %s",
            [(*row, pk) for pk, row in values.items()],
        )
