"""The signed cookie that carries a visit's id, history and most recent lists."""

import secrets
from binascii import URLSAFE_BASE64_ALPHABET, a2b_base64, b2a_base64
from functools import cache
from hashlib import blake2b
from typing import Any
from zlib import crc32

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponseBase
from django.utils.crypto import salted_hmac
from django.utils.encoding import escape_uri_path
from msgspec import Struct, field, msgpack

from recommender import compat
from recommender.capture.retained_history import ReadTimes, encode_read_times
from recommender.conf import get_config
from recommender.time_units import DAY

NAME = "recommender"
ENDPOINT_NAME = "recommender_script"
"""The cookie's name when its path is the endpoint's, which keeps it out of a proxy's cache key."""
HISTORY_NAME, ENDPOINT_HISTORY_NAME = "recommender_history", "recommender_script_history"
CONVERSION_NAME = "recommender_conversion"

MAX_BYTES = 1400
MIN_HISTORY = 50
"""The number of history entries that are kept even if lists must be dropped."""
MIN_VIEWS = 8
"""The number of page views whose lists are kept for Back and for other tabs, if DAMPING_PAGES is lower."""

_NAMES = frozenset([NAME, ENDPOINT_NAME, HISTORY_NAME, ENDPOINT_HISTORY_NAME, CONVERSION_NAME])
_SIGNATURE_BYTES = 16
_MAX_DATA_BYTES = MAX_BYTES // 4 * 3 - _SIGNATURE_BYTES
_MAX_ID_BYTES = 5


def compute_checksum(text: str) -> int:
    return crc32(text.encode(errors="replace"))


def compute_list_key(query: object) -> int:
    return compute_checksum(repr(query))


class PageView(Struct, array_like=True):
    """A recent page view. `path`, `referrer` and `snapshot` are checksums."""

    path: int
    referrer: int
    snapshot: int = 0
    # Each list's page ids, by `compute_list_key`.
    lists: dict[int, list[int]] = {}


class VisitState(Struct, array_like=True):
    """`history` and `views` end at the same step. Views that predate `history` belong to an expired visit."""

    visit_id: str = field(default_factory=lambda: secrets.token_hex(16))
    last_event_time: int = 0
    # One page id for each step; 0 for a page that is not recommendable.
    history: list[int] = []
    views: list[PageView] = []
    # True once the script has reported a page. Until then, the endpoint's path may hold the real visit.
    is_confirmed: bool = False
    # The fields below are not in this cookie. `read_times` has its own, which outlasts the visit.
    read_times: ReadTimes = {}
    # True if the request had no valid cookie.
    is_new: bool = False

    @staticmethod
    def decode(value: str) -> VisitState | None:
        """Return None if `value` is oversized, malformed or not signed by this site."""
        if len(value) > MAX_BYTES:
            return None
        try:
            signed = a2b_base64(value, padded=False, alphabet=URLSAFE_BASE64_ALPHABET)
        except ValueError:
            return None
        signature, data = signed[:_SIGNATURE_BYTES], signed[_SIGNATURE_BYTES:]
        for key in _derive_keys():
            if secrets.compare_digest(signature, _compute_signature(data, key)):
                return _decoder.decode(data)
        return None

    def encode(self) -> str:
        """Serialize to at most MAX_BYTES, dropping the oldest history entries and views."""
        history, views = self.history, self.views[-max(MIN_VIEWS, get_config().DAMPING_PAGES + 1) :]
        while True:
            data = msgpack.encode((self.visit_id, self.last_event_time, history, views, self.is_confirmed))
            if (excess := len(data) - _MAX_DATA_BYTES) <= 0:
                break
            if len(history) > MIN_HISTORY:
                history = history[-max(MIN_HISTORY, len(history) - 1 - excess // _MAX_ID_BYTES) :]
            elif len(views) > 1:
                del views[0]
            else:
                views = [_shorten_lists(views[0])]
        signed = _compute_signature(data, _derive_keys()[0]) + data
        return b2a_base64(signed, padded=False, newline=False, alphabet=URLSAFE_BASE64_ALPHABET).decode()


_decoder = msgpack.Decoder(VisitState)


def _shorten_lists(view: PageView) -> PageView:
    """Return a copy with half of its last list."""
    *lists, (key, page_ids) = view.lists.items()
    if page_ids:
        lists.append((key, page_ids[: len(page_ids) // 2]))
    return PageView(view.path, view.referrer, view.snapshot, dict(lists))


def _compute_signature(data: bytes, key: bytes) -> bytes:
    # BLAKE2's keyed mode is a MAC. Django's Signer derives its key on every call, at five times the cost.
    return blake2b(data, key=key, digest_size=_SIGNATURE_BYTES).digest()


@cache
def _derive_keys() -> list[bytes]:
    # The salt names the format, so a cookie in any other format fails its signature.
    secret_keys = settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS
    return [salted_hmac("recommender.visit.2", "", key, algorithm="sha256").digest() for key in secret_keys]


@receiver(setting_changed)
def _clear_keys(**kwargs: Any) -> None:
    _derive_keys.cache_clear()


def pop_cookies(request: HttpRequest) -> dict[str, str]:
    """Remove this app's cookies from `request`, where they would split caches that vary on Cookie."""
    header = request.META.get("HTTP_COOKIE", "")
    if NAME not in header:
        return {}
    values, other_pairs = {}, []
    for pair in header.split(";"):
        name, _, value = pair.strip().partition("=")
        if name in _NAMES:
            values[name] = value
        else:
            other_pairs.append(pair)
    if remainder := ";".join(other_pairs).strip():
        request.META["HTTP_COOKIE"] = remainder
    else:
        del request.META["HTTP_COOKIE"]
    # An outer layer may have filled these cached properties.
    vars(request).pop("headers", None)
    if parsed := vars(request).get("COOKIES"):
        for name in values:
            parsed.pop(name, None)
    return values


def set_visit_cookies(
    request: HttpRequest, response: HttpResponseBase, state: VisitState, *, endpoint_only: bool = False
) -> None:
    if not (config := get_config()).USE_COOKIES:
        return
    path = escape_uri_path(request.path) if endpoint_only else "/"
    set_cookie(request, response, ENDPOINT_NAME if endpoint_only else NAME, state.encode(), path)
    if state.read_times:
        name = ENDPOINT_HISTORY_NAME if endpoint_only else HISTORY_NAME
        value, max_age = encode_read_times(state.read_times), config.HISTORY_RETENTION_DAYS * DAY
        set_cookie(request, response, name, value, path, max_age)


def set_cookie(
    request: HttpRequest, response: HttpResponseBase, name: str, value: str, path: str, max_age: int = 0
) -> None:
    """`value` and `path` must need no quoting. Without `max_age`, this sets a session cookie."""
    header = f"{name}={value}; Path={path}; HttpOnly; SameSite=Lax"
    if max_age:
        header += f"; Max-Age={max_age}"
    if request.is_secure():
        header += "; Secure"
    # `response.cookies` costs a seventh of a page view, but it holds several, and the test client reads it.
    is_test_client = request.META.get("SERVER_NAME") == "testserver" or compat.is_test_run()
    if is_test_client or response.has_header("Set-Cookie"):
        response.cookies.load(header)
    else:
        response.headers["Set-Cookie"] = header
