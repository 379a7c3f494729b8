"""Renders a list's links as HTML, reusing each link's fragment where the template allows it."""

import re
import secrets
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from html import escape
from itertools import repeat
from operator import attrgetter
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpRequest
from django.template import TemplateDoesNotExist
from django.template.backends.django import Template
from django.template.loader import get_template
from django.utils import translation
from django.utils.functional import SimpleLazyObject

from recommender.capture.errors import record_exception
from recommender.serving.headings import HEADINGS, select_heading
from recommender.serving.links import Link, attach_object_loader
from recommender.serving.placeholders import Placeholder
from recommender.serving.service import create_anonymous_request
from recommender.serving.snapshot import MEGABYTE, BoundedCache

LIST_TEMPLATE, TRAIL_TEMPLATE = "recommender/list.html", "recommender/trail.html"
STATIC_URL_SECONDS = 60
"""How long HTML is reused, since a storage's signed URLs may expire."""

_FRAGMENT_FIELDS = ("url", "title", "description", "image", "kind", "page")
# A template that uses no other names gives the same fragment whenever those fields are the same.
_PURE_NAMES = frozenset(
    """link reason heading shows_heading _ load i18n static translate trans
    if elif else endif and or not in as
    default length lower upper title capfirst escape striptags truncatechars truncatewords""".split()  # noqa: SIM905
).union(_FRAGMENT_FIELDS)
_TAG = re.compile(r"\{[%{](.*?)[%}]\}")
_NEUTRAL_TAG = re.compile(r"if links|(end)?block\b.*")
_NAME = re.compile(r""""[^"]*"|'[^']*'|([A-Za-z_]\w*)""")
_LOOP = re.compile(r"(?s)(.*)(\{% *for link in links *%\})(.*)(\{% *endfor *%\})(.*)")
_MARKER = secrets.token_hex(8)
_get_fragment_key = attrgetter(*_FRAGMENT_FIELDS)
_fragments = BoundedCache[Hashable, str](MEGABYTE // 2)

request_processors: list[Callable[[HttpRequest], None]] = []
"""An integration's functions, which add the attributes that its template helpers expect on a request."""


def render_links(placeholder: Placeholder, links: Sequence[Link], viewer: HttpRequest | None = None) -> str:
    """Without a `viewer`, the template gets an anonymous request, so the result may be cached."""
    if not links:
        return ""
    template_name, locale = placeholder.template, placeholder.locale
    heading_key = select_heading(placeholder.query.strategy, links)
    if renderer := _get_renderer(template_name, locale, heading_key, time.time() // STATIC_URL_SECONDS):
        return renderer.render(links)
    attach_object_loader(links)
    return _render_template(get_template(template_name), locale, heading_key, links, viewer)


def runs_host_code(placeholder: Placeholder) -> bool:
    """Return whether rendering may use the ORM, or give different HTML for the same links."""
    return (
        _get_renderer(placeholder.template, placeholder.locale, "next", time.time() // STATIC_URL_SECONDS)
        is None
    )


def report_error(error: Exception) -> None:
    """Record `error`, or under DEBUG raise it if it is a mistake in a template."""
    if settings.DEBUG and (hasattr(error, "template_debug") or isinstance(error, TemplateDoesNotExist)):
        raise error
    record_exception(error)


def _prepare_request(viewer: HttpRequest | None) -> HttpRequest:
    request = viewer or create_anonymous_request()
    for process_request in request_processors:
        process_request(request)
    return request


def _render_template(
    template: Any,
    locale: str | None,
    heading_key: str,
    links: Sequence[Link],
    viewer: HttpRequest | None = None,
) -> str:
    context = {
        "links": links,
        "heading": HEADINGS[heading_key],
        "shows_heading": heading_key != "next",
        "request": SimpleLazyObject(partial(_prepare_request, viewer)),
    }
    with nullcontext() if locale == translation.get_language() else translation.override(locale):
        return str(template.render(context))


class FragmentRenderer:
    """Joins a header, one cached fragment for each link, and a footer."""

    def __init__(self, render: Callable[[Sequence[Link]], str], is_plain: bool) -> None:
        """`render` writes a marker before and after each fragment. Raises ValueError if it does not."""
        self._render = render
        self._header, fragment, self._footer = self._render_parts([Link("\0url", "\0title")])
        pattern = fragment.replace("%", "%%").replace("\0url", "%(url)s").replace("\0title", "%(title)s")
        # Formatting is ten times faster than rendering, which matters for links that are not cached.
        self._pattern = pattern if is_plain else ""

    def render(self, links: Sequence[Link]) -> str:
        keys = list(zip(repeat(self), map(_get_fragment_key, links)))
        fragments: list[Any] = list(map(_fragments.get, keys))
        if None in fragments:
            missing = [index for index, fragment in enumerate(fragments) if fragment is None]
            for index, html in zip(missing, self._render_fragments([links[index] for index in missing])):
                fragments[index] = _fragments.put(keys[index], html, 350 + len(html))
        return "".join([self._header, *fragments, self._footer])

    def _render_fragments(self, links: Sequence[Link]) -> list[str]:
        if self._pattern and all(type(link.url) is type(link.title) is str for link in links):
            return [self._pattern % {"url": escape(link.url), "title": escape(link.title)} for link in links]
        return self._render_parts(links)[1:-1]

    def _render_parts(self, links: Sequence[Link]) -> list[str]:
        return self._render(links).split(_MARKER)


@lru_cache(128)
def _get_renderer(
    template_name: str, locale: str | None, heading_key: str, period: float
) -> FragmentRenderer | None:
    """Return None if fragments cannot be reused, or under DEBUG, where the template may be edited."""
    template: Any = get_template(template_name)
    if (
        settings.DEBUG
        or not isinstance(template, Template)
        or not (match := _LOOP.fullmatch(template.template.source))
    ):
        return None
    header, loop_start, body, loop_end, footer = match.groups()
    if not _list_names(header + body + footer) <= _PURE_NAMES:
        return None
    engine: Any = template.backend
    marked = engine.from_string(f"{header}{_MARKER}{loop_start}{body}{_MARKER}{loop_end}{footer}")
    is_plain = engine.engine.autoescape and set(map(str.strip, _TAG.findall(body))) <= {
        "link.url",
        "link.title",
    }
    try:
        return FragmentRenderer(partial(_render_template, marked, locale, heading_key), is_plain)
    except ValueError:
        return None


def _list_names(source: str) -> set[str]:
    tags = (tag for tag in _TAG.findall(source) if not _NEUTRAL_TAG.fullmatch(tag.strip()))
    return {name for tag in tags for name in _NAME.findall(tag) if name}


@receiver(setting_changed)
def _clear_cache(**kwargs: Any) -> None:
    _get_renderer.cache_clear()
