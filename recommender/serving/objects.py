"""Loads the model instances behind a list's links."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.db.models import Model, Prefetch, QuerySet, prefetch_related_objects
from django.db.models.constants import LOOKUP_SEP

if TYPE_CHECKING:
    from recommender.serving.links import Link

queryset_factories: dict[type[Model], Callable[[], QuerySet[Any]]] = {}
"""An integration's replacement for a model's default manager, which loads what its list templates need."""


class ObjectLoader:
    """Loads the objects of (model label, object id) `keys` on first use, in one query for each model."""

    def __init__(self, keys: Iterable[tuple[str, str]]) -> None:
        self._keys = keys
        self._objects_by_label: dict[str, dict[str, Model]] = {}

    def get_object(self, label: str, object_id: str) -> Model | None:
        if label not in self._objects_by_label:
            self._objects_by_label[label] = self._load_objects(label)
        return self._objects_by_label[label].get(object_id)

    def _load_objects(self, label: str) -> dict[str, Model]:
        try:
            model = apps.get_model(label)
        except LookupError:
            # It was renamed or removed after the last crawl.
            return {}
        object_ids = [object_id for key_label, object_id in self._keys if key_label == label]
        instances = queryset_factories.get(model, model._default_manager.all)().filter(pk__in=object_ids)
        return {str(instance.pk): instance for instance in instances}


def prefetch_objects(links: Iterable[Link], lookups: str | Iterable[str | Prefetch[str]]) -> list[Link]:
    """Apply `prefetch_related(*lookups)` to the objects of `links`, and return the links.

    Each lookup applies to the models that have it. A string holds comma-separated lookups.
    """
    links = list(links)
    if isinstance(lookups, str):
        lookups = lookups.replace(",", " ").split()
    prefetches = [Prefetch(lookup) if isinstance(lookup, str) else lookup for lookup in lookups]
    instances = [instance for link in links if (instance := link.object) is not None]
    for model in dict.fromkeys(map(type, instances)):
        prefetch_related_objects(
            [instance for instance in instances if type(instance) is model],
            *(each for each in prefetches if hasattr(model, each.prefetch_through.partition(LOOKUP_SEP)[0])),
        )
    return links
