"""Suppresses the side effects of a crawl request: writes, mail, tasks, cache entries and error reports.

Django has no switch for these for one request. So the methods that cause them are wrapped, once for each
process, and a wrapper acts only where a ContextVar shows that the caller is a crawl request.
"""

import logging
import math
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, wraps
from importlib import import_module
from typing import Any
from uuid import uuid4

from celery import Celery
from celery import Task as CeleryTask
from django.conf import settings
from django.core.cache.backends.base import BaseCache
from django.core.mail.backends import smtp
from django.core.mail.backends.base import BaseEmailBackend
from django.core.signals import got_request_exception
from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver
from django.tasks import Task
from django.tasks.backends.dummy import DummyBackend
from django.utils.module_loading import import_string

from recommender.compat import uses_django_cms

MIN_COSTLY_SECONDS = 0.01
"""A cache entry is costly if it is set this long after it was read. A rate limit's counter is not."""
DAEMON_TIMEOUT_SECONDS = 2.0
"""A daemon thread that outlives its request by this long is a service, such as a mail queue's."""
_DELETED = object()


@dataclass
class RequestScope:
    # The `execute_wrapper` of the request's queries.
    write_guard: Callable[..., Any]
    # Pickled, and shared by a cycle's requests: no visitor fills a worker's local-memory cache.
    costly_cache_entries: dict[str, bytes]
    cache_read_times: dict[str, float] = field(default_factory=dict)
    # The request's own cache writes, which only it can read.
    cache_entries: dict[str, object] = field(default_factory=dict)
    # The class of the unhandled exception. Its message may contain a secret.
    exception_name: str = ""
    daemon_threads: list[threading.Thread] = field(default_factory=list)
    # The monotonic time at which their isolation ends.
    daemon_deadline: float = math.inf


_current_scope: ContextVar[RequestScope | None] = ContextVar("recommender_crawl_scope", default=None)


@contextmanager
def isolate_request(scope: RequestScope) -> Iterator[None]:
    """Suppress side effects within the block, and in its threads. Call `install_interceptors` first."""
    try:
        with _current_scope.set(scope):
            yield
    finally:
        scope.daemon_deadline = time.monotonic() + DAEMON_TIMEOUT_SECONDS
        for thread in scope.daemon_threads:
            thread.join(scope.daemon_deadline - time.monotonic())


def _get_scope() -> RequestScope | None:
    """A service that the request started on first use goes on to work for the host, so it has no scope."""
    scope = _current_scope.get()
    if scope and time.monotonic() >= scope.daemon_deadline:
        return None if threading.current_thread() in scope.daemon_threads else scope
    return scope


def install_interceptors() -> None:
    """Wrap the methods that have side effects, in the configured backends too. Repeating this is harmless."""
    for connection in connections.all():
        _add_query_wrapper(connection)
    _wrap_method(BaseDatabaseWrapper, "on_commit", _discard_call)
    _wrap_method(transaction.Atomic, "__enter__", _skip_sqlite_transaction)
    _wrap_method(transaction.Atomic, "__exit__", _skip_sqlite_transaction)
    _wrap_method(logging.Logger, "handle", _discard_call)
    _wrap_method(got_request_exception, "send", _record_exception)
    _wrap_method(Task, "get_backend", lambda scope, _, task: DummyBackend(task.backend, {"QUEUES": []}))
    _wrap_method(CeleryTask, "apply_async", _discard_celery_task)
    _wrap_method(Celery, "send_task", _discard_celery_task)
    _wrap_method(threading.Thread, "start", _start_thread)
    _wrap_method(ThreadPoolExecutor, "submit", _submit_to_pool)
    if uses_django_cms():
        # A response from its page cache would not reveal the page's object.
        _wrap_method(import_module("cms.views"), "get_page_cache", _discard_call)
    for backend in _list_mail_backends():
        _wrap_method(backend, "open", _discard_call)
        _wrap_method(backend, "send_messages", lambda scope, _, mailer, email_messages: len(email_messages))
    for options in settings.CACHES.values():
        backend = import_string(options["BACKEND"])
        for name in "get", "set", "add", "delete", "touch":
            _wrap_method(backend, name, partial(_access_cache_key, name))
        # The base class implements these through the methods above.
        for name in "get_many", "set_many", "delete_many", "has_key", "incr", "decr":
            _wrap_method(backend, name, partial(_call_base_cache, name))
        for name in "clear", "delete_pattern":
            _wrap_method(backend, name, _discard_call)


def _wrap_method(owner: object, name: str, replacement: Callable[..., Any]) -> None:
    """Within a crawl request, call `replacement(scope, original, ...)` instead of `owner.name(...)`."""
    original: Any = getattr(owner, name, None)
    if original is None or hasattr(original, "is_intercepted"):
        return

    @wraps(original)
    def call_method(*args: Any, **kwargs: Any) -> Any:
        if (scope := _get_scope()) is None:
            return original(*args, **kwargs)
        return replacement(scope, original, *args, **kwargs)

    call_method.is_intercepted = True  # type: ignore[attr-defined]
    setattr(owner, name, call_method)


def _discard_call(*args: Any, **kwargs: Any) -> None:
    return None


def _discard_celery_task(
    scope: RequestScope, original: Any, sender: Any, /, *args: Any, **kwargs: Any
) -> Any:
    return sender.AsyncResult(str(uuid4()))


def _record_exception(scope: RequestScope, /, *args: Any, **kwargs: Any) -> list[Any]:
    scope.exception_name = type(sys.exception()).__name__
    return []


def _skip_sqlite_transaction(scope: RequestScope, original: Any, block: Any, /, *args: Any) -> Any:
    """WriteGuard gives each write its own transaction. A longer one would lock the whole file."""
    connection = transaction.get_connection(block.using)
    return original(block, *args) if connection.vendor != "sqlite" or connection.in_atomic_block else None


def _start_thread(scope: RequestScope, original: Any, thread: Any) -> None:
    thread.run = partial(_call_isolated, scope, thread.run)
    with _current_scope.set(None):
        original(thread)
    if thread.daemon:
        scope.daemon_threads.append(thread)


def _submit_to_pool(scope: RequestScope, original: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Isolate the task, but not the pool's thread, which outlives the request."""
    with _current_scope.set(None):
        return original(executor, partial(_call_isolated, scope, *args, **kwargs))


def _call_isolated(scope: RequestScope, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    for connection in connections.all(initialized_only=True):
        _add_query_wrapper(connection)
    with _current_scope.set(scope):
        return function(*args, **kwargs)


def _list_mail_backends() -> list[type]:
    mailers = getattr(settings, "MAILERS", None)
    paths = [mailer.get("BACKEND", "") for mailer in mailers.values()] if mailers is not None else []
    with suppress(AttributeError):
        paths.append(settings.EMAIL_BACKEND if mailers is None else "")
    for path in paths:
        with suppress(ImportError):
            import_string(path)
    backends: list[type] = [smtp.EmailBackend, *BaseEmailBackend.__subclasses__()]
    for backend in backends:
        backends += backend.__subclasses__()
    return backends


def _access_cache_key(
    operation: str, scope: RequestScope, original: Any, cache: Any, /, key: Any, *args: Any, **kwargs: Any
) -> Any:
    key_prefixes = ("wagtail-rendition-", getattr(settings, "THUMBNAIL_KEY_PREFIX", "sorl-thumbnail") + "||")
    if operation == "get" and key not in scope.cache_entries:
        if key in scope.costly_cache_entries:
            return pickle.loads(scope.costly_cache_entries[key])
        scope.cache_read_times.setdefault(key, time.monotonic())
    if str(key).startswith(key_prefixes) or (operation == "get" and key not in scope.cache_entries):
        # A backend may implement this through its other methods, or through the database.
        with _current_scope.set(None):
            return original(cache, key, *args, **kwargs)
    # The second parameter is `default` or `value`.
    argument = args[0] if args else kwargs.get("value", kwargs.get("default"))
    if operation == "get":
        return argument if scope.cache_entries[key] is _DELETED else scope.cache_entries[key]
    if operation == "add" and cache.has_key(key):
        return False
    read_time = scope.cache_read_times.get(key, math.inf)
    if operation in ("set", "add") and time.monotonic() - read_time > MIN_COSTLY_SECONDS:
        scope.costly_cache_entries[key] = pickle.dumps(argument)
    if operation != "touch":
        scope.cache_entries[key] = _DELETED if operation == "delete" else argument
    return True


def _call_base_cache(operation: str, scope: RequestScope, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(BaseCache, operation)(*args, **kwargs)


def _guard_query(execute: Callable[..., Any], *args: Any) -> Any:
    if (scope := _get_scope()) is None:
        return execute(*args)
    with _current_scope.set(None):
        return scope.write_guard(execute, *args)


def _add_query_wrapper(connection: Any) -> None:
    # `execute_wrapper` blocks remove the last entry when they end.
    if _guard_query not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _guard_query)


@receiver(connection_created)
def _guard_new_connection(connection: Any, **kwargs: Any) -> None:
    """An async view can run queries in another thread, which has its own connections."""
    if _get_scope():
        _add_query_wrapper(connection)
