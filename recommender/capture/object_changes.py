"""Updates the catalogue when the host saves or deletes an object that a page shows.

The receivers only append to a write buffer, so they add no query to a save, and cannot fail it. They are
connected per model, because a `post_delete` receiver disables Django's fast deletes for its sender.
"""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, partial
from itertools import batched
from typing import Any, NamedTuple

from django.apps import apps
from django.db import transaction
from django.db.models import Model, SlugField
from django.db.models.signals import post_delete, post_save

from recommender.capture.buffer import WriteBuffer
from recommender.catalogue.pages import update_pages
from recommender.database import MAX_PARAMETERS
from recommender.models.pages import Page, Reason, get_model_label, list_model_labels

_watched_labels = set[str]()


class ObjectChange(NamedTuple):
    model: type[Model]
    object_id: str
    is_deleted: bool


def watch_linkable_models() -> None:
    """Watch the models that have a URL or a slug. It makes no query, so it can run at start-up."""
    for model in apps.get_models():
        has_url = hasattr(model, "get_absolute_url") or hasattr(model, "get_url_parts")
        if has_url or any(isinstance(field, SlugField) for field in model._meta.fields):
            _watch_model(model)


@lru_cache(1)
def watch_catalogued_models(state_version: int) -> None:
    """Watch any other model that the crawler has found on a page. It queries once per `state_version`."""
    unwatched = {get_model_label(model): model for model in apps.get_models()}
    pages = Page.objects.filter(model_label__in=unwatched.keys() - _watched_labels)
    for label in pages.values_list("model_label", flat=True).distinct():
        _watch_model(unwatched[label])


def _watch_model(model: type[Model]) -> None:
    if (label := get_model_label(model)) not in _watched_labels:
        _watched_labels.add(label)
        for sender in apps.get_models():
            if label in _list_related_labels(sender):
                post_save.connect(_record_change, sender)
                post_delete.connect(_record_change, sender)


@cache
def _list_related_labels(model: type[Model]) -> tuple[str, ...]:
    """Under multi-table inheritance, a page may show the parent or the child of the saved row."""
    return (*list_model_labels(model), *map(get_model_label, model._meta.all_parents))


def _record_change(sender: type[Model], instance: Model, signal: object, **kwargs: Any) -> None:
    # A new object has no page yet, and a fixture may be loaded before this app's tables exist.
    if not kwargs.get("created") and not kwargs.get("raw"):
        # A host that sends the signal itself, as after `bulk_update`, may omit `using`.
        record_object_changes(sender, [instance.pk], kwargs.get("using"), is_deleted=signal is post_delete)


def record_object_changes(
    model: type[Model], object_ids: Iterable[object], using: str | None, is_deleted: bool = False
) -> None:
    """Have the objects' pages crawled again, once the transaction on the database `using` commits."""
    connection = transaction.get_connection(using)
    for object_id in object_ids:
        add_change = partial(_change_buffer.add, ObjectChange(model, str(object_id), is_deleted))
        # A crawl request's writes are discarded, and so are its `on_commit` callbacks.
        if connection.in_atomic_block or connection.get_autocommit():
            connection.on_commit(add_change)
        else:
            add_change()


def _store_changes(changes: Sequence[ObjectChange]) -> None:
    saved_keys, deleted_keys = set[tuple[str, str]](), set[tuple[str, str]]()
    for model, object_id, is_deleted in changes:
        saved_keys.update((label, object_id) for label in _list_related_labels(model))
        if is_deleted:
            deleted_keys.add((get_model_label(model), object_id))
    # Each update is preceded by a read, which spares SQLite a write lock if there is no such page.
    for keys in batched(deleted_keys, MAX_PARAMETERS):
        if (pages := Page.objects.filter_by_object_keys(keys).filter(merged_into=None)).exists():
            update_pages(pages, reason=Reason.GONE, needs_recrawl=True)
    for keys in batched(saved_keys, MAX_PARAMETERS):
        if (pages := Page.objects.filter_by_object_keys(keys).filter(needs_recrawl=False)).exists():
            pages.update(needs_recrawl=True)


_change_buffer = WriteBuffer(_store_changes, interval=1, max_size=200_000)
