"""The RECOMMENDER setting: typed, validated, and read once."""

import difflib
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

type Parser = Callable[[Any], Any]
type Patterns = tuple[re.Pattern[str], ...]
MAX_COUNT = 50


def _make_integer_parser(min_value: int, max_value: int = 10**9) -> Parser:
    def parse(value: Any) -> int:
        if type(value) is not int or not min_value <= value <= max_value:
            raise ValueError(f"an integer from {min_value} to {max_value:,}")
        return value

    return parse


def _make_float_parser(max_value: float) -> Parser:
    def parse(value: Any) -> float:
        if type(value) not in (int, float) or not 0 <= value <= max_value:
            raise ValueError(f"a number from 0 to {max_value:,}")
        return float(value)

    return parse


def _make_choice_parser(*choices: Any) -> Parser:
    def parse(value: Any) -> Any:
        if value not in choices:
            raise ValueError(" or ".join(map(repr, choices)))
        return value

    return parse


def _make_optional_parser(parser: Parser) -> Parser:
    return lambda value: None if value is None or value == "" else parser(value)


def _make_url_parser(*schemes: str) -> Parser:
    def parse(value: Any) -> str:
        try:
            # A Sentinel URL lists several hosts.
            parts = urlsplit(re.sub(r",[^/@]*(?=/|$)", "", value, count=1) if "+sentinel" in value else value)
            is_valid = (
                parts.scheme in schemes and (parts.hostname or parts.scheme == "unix") and parts.port != 0
            )
        except AttributeError, TypeError, ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError("a URL that starts with " + " or ".join(f"{scheme}://" for scheme in schemes))
        return str(value)

    return parse


def _parse_strings(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple | set) or not all(isinstance(item, str) for item in value):
        raise ValueError("a list of strings")
    return tuple(sorted(value))


def _parse_patterns(value: Any) -> Patterns:
    try:
        return tuple(map(re.compile, _parse_strings(value)))
    except re.error as error:
        raise ValueError(f"a list of regular expressions ({error.pattern!r}: {error})") from None


def _parse_function(value: Any) -> Any:
    try:
        function = import_string(value) if isinstance(value, str) else value
    except ImportError as error:
        raise ValueError(f"the dotted path of a function ({error})") from None
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise ValueError("the dotted path of a function that is not async")
    return function


def _define_setting(default: Any, parse: Parser) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True)
class Config:
    # Stores the live visits. If None, the database does.
    REDIS_URL: str | None = _define_setting(
        None,
        _make_optional_parser(
            _make_url_parser("redis", "rediss", "unix", "redis+sentinel", "redis+cluster", "rediss+cluster")
        ),
    )
    # The main site's origin; derived from ALLOWED_HOSTS or traffic when unset.
    SITE_URL: str | None = _define_setting(None, _make_optional_parser(_make_url_parser("https", "http")))
    # False states that no proxy restricts any path, so pages need no request through the proxy.
    PROBE_PUBLIC_URLS: bool = _define_setting(True, _make_choice_parser(True, False))

    # The paper's M and K.
    COUNT: int = _define_setting(5, _make_integer_parser(1, MAX_COUNT))
    DAMPING_PAGES: int = _define_setting(3, _make_integer_parser(0, 100))
    RANKING: Literal["blend", "complex"] = _define_setting("blend", _make_choice_parser("blend", "complex"))

    # Thresholds of the rules. The indirect one defaults to MIN_CONFIDENCE squared.
    MIN_VISITS: int = _define_setting(2, _make_integer_parser(1))
    MIN_SUPPORT: float = _define_setting(0.0, _make_float_parser(1))
    MIN_CONFIDENCE: float = _define_setting(0.01, _make_float_parser(1))
    MIN_INDIRECT_CONFIDENCE: float | None = _define_setting(
        None, _make_optional_parser(_make_float_parser(1))
    )
    ALPHA: float = _define_setting(0.5, _make_float_parser(1))
    RULES_PER_PAGE: int | None = _define_setting(50, _make_optional_parser(_make_integer_parser(1)))

    # Thresholds of the trails. Support is relative to the mean link, so it may exceed 1.
    TRAIL_MIN_CONFIDENCE: float = _define_setting(0.2, _make_float_parser(1))
    TRAIL_MIN_SUPPORT: float = _define_setting(1.0, _make_float_parser(10**9))
    TRAIL_SUPPORT: Literal["mean", "minimum"] = _define_setting(
        "mean", _make_choice_parser("mean", "minimum")
    )
    TRAIL_MAX_LINKS: int = _define_setting(10, _make_integer_parser(1, 1000))

    # The idle seconds that end a visit, and the number of days with visits that are retained.
    VISIT_TIMEOUT: int = _define_setting(1800, _make_integer_parser(1, 86_400))
    WINDOW_DAYS: int = _define_setting(90, _make_integer_parser(1))
    # The maximum number of live visits, applied separately to one-page visits and to longer ones.
    MAX_LIVE_VISITS: int = _define_setting(250_000, _make_integer_parser(1))
    # Seconds between the scheduled tasks.
    COLLECT_EVERY: int = _define_setting(60, _make_integer_parser(1))
    MINE_EVERY: int = _define_setting(3600, _make_integer_parser(1))
    # A Celery run over this many visits is distributed across the workers.
    FAN_OUT_VISITS: int = _define_setting(5_000_000, _make_integer_parser(1))

    # Paths that are never recorded or recommended, and paths that are recommended without a crawl.
    EXCLUDE: Patterns = _define_setting((), _parse_patterns)
    TRUSTED: Patterns = _define_setting((), _parse_patterns)
    # Query parameters that are part of a page's identity.
    QUERY_PARAMETERS: tuple[str, ...] = _define_setting((), _parse_strings)

    # False groups visits by a daily hash of the address and user agent, and sets no cookie.
    USE_COOKIES: bool = _define_setting(True, _make_choice_parser(True, False))
    # The days for which a cookie remembers read pages after their visit. Browsers keep one for at most 400.
    HISTORY_RETENTION_DAYS: int = _define_setting(0, _make_integer_parser(0, 400))
    # Whether visits in which the site loads a staff user are dropped.
    SKIP_STAFF: bool = _define_setting(False, _make_choice_parser(True, False))
    # (request) -> whether this visitor may be recorded.
    CONSENT: Callable[..., Any] | None = _define_setting(None, _make_optional_parser(_parse_function))
    # (path) -> the title of a TRUSTED page, or None if there is no such page.
    TRUSTED_TITLE: Callable[..., Any] | None = _define_setting(None, _make_optional_parser(_parse_function))
    # (request, links) -> the links that this viewer may see.
    LINK_FILTER: Callable[..., Any] | None = _define_setting(None, _make_optional_parser(_parse_function))

    # The share of visits held out, and what they get: no links, or another ranking.
    HOLDOUT: float = _define_setting(0.0, _make_float_parser(1))
    HOLDOUT_RANKING: Literal["blend", "complex", "popular"] | None = _define_setting(
        None, _make_choice_parser(None, "blend", "complex", "popular")
    )

    def excludes(self, path: str) -> bool:
        return _matches_any(self.EXCLUDE, path)

    def trusts(self, path: str) -> bool:
        return _matches_any(self.TRUSTED, path) and not self.excludes(path)


def _matches_any(patterns: Patterns, path: str) -> bool:
    for pattern in patterns:  # noqa: SIM110
        # Paths are stored percent-encoded (/caf%C3%A9/), but a pattern may be written decoded (/café/).
        if pattern.search(path) or ("%" in path and pattern.search(unquote(path))):
            return True
    return False


def parse_settings() -> tuple[Config, list[tuple[str, str]]]:
    """Return a Config of the valid keys, and a (message, hint) pair for each invalid one."""
    raw_settings = getattr(settings, "RECOMMENDER", {})
    if not isinstance(raw_settings, Mapping):
        return Config(), [("RECOMMENDER is not a dictionary.", 'Write it as RECOMMENDER = {"COUNT": 5}.')]
    parsers = {key.name: key.metadata["parse"] for key in fields(Config)}
    values, errors = {}, []
    for key, value in raw_settings.items():
        if key not in parsers:
            suggestions = difflib.get_close_matches(str(key).upper(), parsers, 1)
            hint = (
                f"Rename it to {suggestions[0]!r}."
                if suggestions
                else f"Remove it. The keys are {', '.join(parsers)}."
            )
            errors.append((f"RECOMMENDER has the unknown key {key!r}.", hint))
            continue
        try:
            values[key] = parsers[key](value)
        except ValueError as error:
            # The message omits the value, since a URL may contain a password.
            errors.append((f"RECOMMENDER[{key!r}] is not valid.", f"Set it to {error}."))
    if values.get("HISTORY_RETENTION_DAYS") and not values.get("USE_COOKIES", True):
        errors.append(
            ("HISTORY_RETENTION_DAYS needs a cookie, but USE_COOKIES is False.", "Remove one of the two.")
        )
    return Config(**values), errors


@cache
def get_config() -> Config:
    config, errors = parse_settings()
    if errors:
        raise ImproperlyConfigured(" ".join(f"{message} {hint}" for message, hint in errors))
    return config


@receiver(setting_changed)
def _clear_cache(**kwargs: Any) -> None:
    get_config.cache_clear()
