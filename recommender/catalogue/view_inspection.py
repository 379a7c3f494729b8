"""Observes the view that answers a crawl request: its route, its template and the object that it shows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain
from typing import Any
from urllib.parse import unquote, urlsplit

from django.core.paginator import Page as PaginatorPage
from django.db.models import Model
from django.db.models.signals import post_init
from django.http import HttpRequest, HttpResponseBase
from django.views.generic.edit import ProcessFormView

from recommender.models.pages import MAX_OBJECT_ID_LENGTH, PageType, get_object_key
from recommender.url_normalization import normalize_path

MAX_INSTANCES_PER_MODEL = 2
_FRAMEWORK_APPS = frozenset(["contenttypes", "recommender", "sessions", "sites"])


@dataclass(frozen=True)
class ViewInfo:
    route: str = ""
    template_name: str = ""
    model_label: str = ""
    object_id: str = ""
    # Equal for the translations of the object.
    translation_key: str = ""
    # The PageType that the view suggests, or empty.
    page_type: str = ""


class ViewObserver:
    """Collects the sources of the object. `render()` exposes no context, so no one source is enough."""

    def __init__(self, request: HttpRequest) -> None:
        self.request = request
        self.template_name = ""
        self.tag_context: dict[str, Any] = {}
        self.instances = defaultdict[type[Model], list[Model]](list)

    def record_instance(self, sender: type[Model], instance: Model, **kwargs: Any) -> None:
        is_in_view = current_observer.get() is self and self.request.resolver_match
        if is_in_view and len(self.instances[sender]) < MAX_INSTANCES_PER_MODEL:
            self.instances[sender].append(instance)

    def describe_view(self, response: HttpResponseBase) -> ViewInfo:
        """Call it while the request's language and URLconf are still active."""
        if (match := self.request.resolver_match) is None or response.status_code != 200:
            return ViewInfo()
        context = self.tag_context | (getattr(response, "context_data", None) or {})
        # isinstance() would evaluate lazy objects, such as the user.
        shown = [value for value in context.values() if issubclass(type(value), Model)]
        instance = _find_object(self.request, [*shown, *chain.from_iterable(self.instances.values())])
        page_type = _suggest_type(getattr(match.func, "view_class", object), context, instance)
        template_name = self.template_name or getattr(response, "template_name", "")
        template_name = template_name if isinstance(template_name, str) else ""
        if instance is None:
            return ViewInfo(match.route, template_name, page_type=page_type)
        label, object_id = get_object_key(instance)
        # Wagtail stores each translation as a row of its own.
        translation_key = str(vars(instance).get("translation_key") or f"{label}:{object_id}")
        return ViewInfo(match.route, template_name, label, object_id, translation_key, page_type)


current_observer = ContextVar[ViewObserver | None]("current_observer", default=None)


@contextmanager
def observe_view(request: HttpRequest) -> Iterator[ViewObserver]:
    observer = ViewObserver(request)
    with current_observer.set(observer):
        post_init.connect(observer.record_instance)
        try:
            yield observer
        finally:
            post_init.disconnect(observer.record_instance)


def record_template_context(context: Any) -> None:
    """Offer a template tag's context, Django's or Jinja2's, to the crawl request in progress, if any."""
    if (observer := current_observer.get()) and not observer.tag_context:
        observer.tag_context = context.flatten() if hasattr(context, "flatten") else dict(context)
        observer.template_name = getattr(context, "template_name", "")


def _find_object(request: HttpRequest, instances: Iterable[Model]) -> Model | None:
    """Return the instance whose URL is the request's, or else one with no URL that the path's end names."""
    path = _normalize_url(request.get_full_path())
    without_url = []
    for instance in instances:
        is_stored = instance.pk is not None and len(str(instance.pk)) <= MAX_OBJECT_ID_LENGTH
        if not is_stored or instance._meta.is_composite_pk or instance._meta.app_label in _FRAMEWORK_APPS:
            continue
        if not (url := _get_url(instance, request)):
            without_url.append(instance)
        elif _normalize_url(url) == path:
            return instance
    assert request.resolver_match is not None
    last_segment = request.path.rstrip("/").rpartition("/")[2]
    arguments = [*request.resolver_match.args, *request.resolver_match.kwargs.values()]
    keys = {text for text in map(str, arguments) if text and text in last_segment}
    return next((instance for instance in without_url if keys & _get_natural_keys(instance)), None)


def _get_url(instance: Any, request: HttpRequest) -> str:
    # The host's method may raise anything, such as NoReverseMatch.
    with suppress(Exception):
        if hasattr(instance, "get_url_parts"):
            return str(instance.get_url(request) or "")
        return str(instance.get_absolute_url() or "")
    return ""


def _normalize_url(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        # A fragment, as in a comment's URL, names a part of another object's page.
        if not parts.fragment:
            return unquote(normalize_path(f"{parts.path}?{parts.query}") or "").rstrip("/")
    return "#"


def _get_natural_keys(instance: Model) -> set[str]:
    """Return the loaded values of the unique fields and slugs."""
    fields = instance._meta.concrete_fields
    names = (field.attname for field in fields if field.unique or "slug" in field.name)
    return {str(vars(instance).get(name)) for name in names}


def _suggest_type(view_class: type, context: dict[str, Any], instance: Model | None) -> str:
    if instance is not None:
        # As on Wagtail's form pages.
        return PageType.FORM if hasattr(instance, "get_form_class") else ""
    if "object_list" in context or any(issubclass(type(value), PaginatorPage) for value in context.values()):
        return PageType.INDEX
    return PageType.FORM if issubclass(view_class, ProcessFormView) else ""
