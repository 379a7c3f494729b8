"""Pairs links with model instances by their URLs' parameters."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.urls import Resolver404, ResolverMatch, get_script_prefix, resolve
from django.utils import translation

from recommender.models.pages import list_model_labels
from recommender.serving.links import Link


def instances_for[M: Model](
    links: Iterable[Link], queryset: QuerySet[M], view: str, field: str = "pk", parameter: str = ""
) -> list[tuple[Link, M]]:
    """Return each link to `view` with its instance in `queryset`, in order and in one query.

    The URL's `parameter`, by default named `field`, holds the value of the model's `field`. For a view with
    no named parameters, such as Wagtail's, the object that the crawler found is used.
    """
    meta, parameter = queryset.model._meta, parameter or field
    keys = []
    for link in links:
        if (match := _resolve_link(link)) is None or match.view_name != view:
            continue
        if parameter in match.kwargs:
            key = match.kwargs[parameter]
        elif match.kwargs:
            raise ValueError(f"The view {view!r} has no parameter {parameter!r}, only {[*match.kwargs]}.")
        elif link.model_label in list_model_labels(queryset.model):
            field, key = "pk", link.object_id
        else:
            continue
        column: Any = meta.pk if field == "pk" else meta.get_field(field)
        with suppress(ValidationError):
            keys.append((link, column.to_python(key)))
    rows = queryset.filter(**{f"{field}__in": [key for _, key in keys]})
    instances = {getattr(row, field): row for row in rows}
    return [(link, instances[key]) for link, key in keys if key in instances]


def _resolve_link(link: Link) -> ResolverMatch | None:
    path = "/" + unquote(link.url.partition("?")[0]).removeprefix(get_script_prefix()).lstrip("/")
    language = translation.get_language_from_path(path) or translation.get_language()
    with suppress(Resolver404), translation.override(language):
        return resolve(path)
    return None
