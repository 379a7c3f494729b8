"""`record_conversion`, which `recommender` exports."""

import math
import secrets
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from django.db import connections
from django.http import HttpRequest

from recommender.capture import log
from recommender.capture.backends import event_buffer
from recommender.capture.errors import record_error, record_exception
from recommender.capture.visitor import Visitor, current_visitor
from recommender.conf import get_config
from recommender.models.analytics import MAX_CURRENCY_LENGTH, MAX_LABEL_LENGTH
from recommender.serving.query import get_path, list_items
from recommender.url_normalization import qualify_host

MAX_ITEMS = 1000
MAX_VALUE = 1e15


def record_conversion(
    request: HttpRequest | None,
    name: str,
    items: Iterable[Any] = (),
    value: Any = None,
    *,
    currency: str = "",
) -> None:
    """Record an order or another goal, once every open transaction has committed. Never raises.

    `items` are paths, Links or objects with a URL. Two or more are also an order for `bought_together`.
    """
    try:
        visitor = None if request is None else Visitor.from_request(request)
        if visitor and visitor.is_crawler:
            return
        # An untracked visitor's conversion goes into a log of its own.
        visit_id = visitor.state.visit_id if visitor and visitor.is_trackable else secrets.token_hex(16)
        host = qualify_host((visitor and visitor.host) or "")
        # A Money object has a currency of its own.
        currency = _clean_text(str(currency or getattr(value, "currency", "")).upper(), MAX_CURRENCY_LENGTH)
        conversion = (
            _clean_text(name, MAX_LABEL_LENGTH),
            _get_item_paths(items),
            _parse_value(value),
            currency,
        )
        event = log.Event(
            time.time(), get_config().VISIT_TIMEOUT, log.CONVERSION, host, conversion=conversion
        )
        _call_after_commit(partial(event_buffer.add, (visit_id, event)))
        if visitor and visitor.is_trackable and not visitor.state.is_confirmed:
            _call_after_commit(partial(visitor.add_unlinked_conversion, event))
        # A task's process may end without running `atexit`, and a script's loop may fill the buffer.
        if request is None and current_visitor.get() is None:
            _call_after_commit(event_buffer.flush)
    except Exception as error:
        record_exception(error)


def _clean_text(value: object, max_length: int) -> str:
    return "".join(filter(str.isprintable, str(value))).strip()[:max_length]


def _get_item_paths(items: Any) -> list[str]:
    """An invalid item is reported and left out, so that the conversion still counts."""
    paths: dict[str, None] = {}
    try:
        for item in list_items(items)[:MAX_ITEMS]:
            try:
                paths[get_path(item)] = None
            except Exception as error:
                record_exception(error)
    except Exception as error:
        record_exception(error)
    if paths.pop("", True) is None:
        record_error("error", "record_conversion: an item is not a path that starts with a slash.")
    return list(paths)


def _parse_value(value: Any) -> float:
    try:
        # `amount` is that of a Money object.
        number = float(getattr(value, "amount", value or 0))
    except TypeError, ValueError, OverflowError:
        number = math.nan
    if 0 <= number <= MAX_VALUE:
        return number
    record_error(
        "error", f"record_conversion: value must be a number from 0 to {MAX_VALUE:.0e}; it was recorded as 0."
    )
    return 0.0


def _call_after_commit(callback: Callable[[], None]) -> None:
    """The order may be in any database, so wait for each one that is in a transaction."""
    pending = {
        connection for connection in connections.all(initialized_only=True) if connection.in_atomic_block
    }

    def handle_commit(connection: Any) -> None:
        pending.discard(connection)
        if not pending:
            callback()

    for connection in list(pending):
        connection.on_commit(lambda connection=connection: handle_commit(connection), robust=True)  # type: ignore[misc]
    if not pending:
        callback()
