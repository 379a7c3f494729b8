"""All code that depends on another package's internals or version. Each function has a test."""

import _thread
import queue
import ssl
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core import mail


def clear_ssl_errors() -> None:
    """Empty this thread's OpenSSL error queue.

    A failed TLS write leaves an error there, which a later read on a healthy connection raises as
    BrokenPipeError (CPython issue 148594). CPython clears the queue when `set_ciphers` fails.
    """
    with suppress(ssl.SSLError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")


def is_test_run() -> bool:
    """Return whether Django's test environment is set up. Only it and the locmem mailer create an outbox."""
    return "outbox" in vars(mail) and (
        "testserver" in settings.ALLOWED_HOSTS
        or "django.test.runner" in sys.modules
        or "pytest" in sys.modules
    )


@contextmanager
def hide_queries(connection: Any) -> Iterator[None]:
    """Keep queries out of `assertNumQueries`."""
    was_capturing, connection.force_debug_cursor = connection.force_debug_cursor, False
    try:
        yield
    finally:
        connection.force_debug_cursor = was_capturing


def unwrap_request(request: Any) -> Any:
    """Return the HttpRequest inside Django REST framework's Request, or else `request`."""
    return getattr(request, "_request", request)


def get_loaded_user(request: Any) -> Any:
    """Return the user if the host has already loaded it. Reading `request.user` would touch the session."""
    return vars(request).get("_cached_user") or vars(request).get("_acached_user")


def disable_page_cache(request: Any) -> None:
    """Keep `cache_page`, which runs before any middleware sees the response, from storing it."""
    request._cache_update_cache = unwrap_request(request)._cache_update_cache = False


def start_native_thread(function: Callable[[], object]) -> None:
    """Start a daemon thread of the operating system, even if gevent has replaced threads with greenlets."""
    _get_unpatched(_thread, "start_new_thread")(function, ())


def create_native_queue() -> queue.SimpleQueue[Any]:
    return _get_unpatched(queue, "SimpleQueue")()  # type: ignore[no-any-return]


def _get_unpatched(module: Any, name: str) -> Any:
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original(module.__name__, name) if monkey else getattr(module, name)


def add_wagtail_side_panel(create_panel: Callable[[Any, Any], Any]) -> None:
    """Add `create_panel(page, request)`, unless it is None, to Wagtail's page editor, which has no hook."""
    view_class = import_module("wagtail.admin.views.pages.edit").EditView
    get_default_panels = view_class.get_side_panels

    def get_side_panels(view: Any) -> Any:
        panels = get_default_panels(view)
        # An autosave renders the panels again, but this one shows only published content.
        if not view.expects_json_response and (panel := create_panel(view.page, view.request)):
            panels.append(panel)
        return panels

    view_class.get_side_panels = get_side_panels


def uses_django_cms() -> bool:
    """Return whether the app `cms` is installed and is django CMS: many projects have their own."""
    return apps.is_installed("cms") and find_spec("cms.plugin_pool") is not None
