"""Normalizes paths and host names, and maps hosts to sites."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any
from urllib.parse import parse_qsl, quote, unquote_to_bytes, urlencode, urlsplit

from django.conf import global_settings, settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.contrib.admin.sites import all_sites
from django.core.exceptions import DisallowedHost
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http.request import HttpRequest, split_domain_port
from django.urls import NoReverseMatch, get_resolver, get_script_prefix, reverse
from django.utils import translation

from recommender.conf import get_config

MAX_PATH_LENGTH = 1000
MAIN_SITE = ""
"""The main site's key. It is not a host name, so that the site can move."""
SITE_ID_PREFIX = "site_"
"""Starts the key of the site of a SITE_ID. The underscore is invalid in a host name."""

_SAFE_CHARACTERS = "/:@&+$,-_.!~*'()=;"
_NORMALIZED_PATH = re.compile(rf"/(?!/)[A-Za-z0-9/_-]{{0,{MAX_PATH_LENGTH - 1}}}")
# Browsers treat //x as another host, and resolve dot segments to another page.
_AMBIGUOUS_PATH = re.compile(r"^//|/\.\.?(?:/|$)|%00")
_LANGUAGE_PREFIX = r"(?:[A-Za-z]{2,3}(?:[-@][\w-]+)?/)?"
_LOOPBACK = re.compile(r"localhost|testserver|127(\.\d+){3}|0\.0\.0\.0|\[::1?\]")
# Caches `request.get_host()`, which validates the host on every call.
_validated_hosts: dict[tuple[object, object], str] = {}


def normalize_path(target: str) -> str | None:
    """Return the stored form of the root-relative URL `target`, or None if it cannot be a page."""
    if _NORMALIZED_PATH.fullmatch(target):
        return target
    path, _, query = target.partition("#")[0].partition("?")
    if not path.startswith("/") or len(path) > 3 * MAX_PATH_LENGTH:
        return None
    path = quote(unquote_to_bytes(path.encode(errors="replace")), _SAFE_CHARACTERS)
    if _AMBIGUOUS_PATH.search(path):
        return None
    if query and (names := get_config().QUERY_PARAMETERS):
        named = sorted({name: value for name, value in parse_qsl(query) if name in names}.items())
        path += "?" + urlencode(named, errors="replace") if named else ""
    return path if len(path) <= MAX_PATH_LENGTH else None


def normalize_request_path(path: str, query: str) -> str | None:
    """Like `normalize_path`, for a `path` that Django has already decoded."""
    if not query and _NORMALIZED_PATH.fullmatch(path):
        return path
    return normalize_path(f"{quote(path[: MAX_PATH_LENGTH + 1], _SAFE_CHARACTERS, errors='replace')}?{query}")


@lru_cache(256)
def normalize_host(host: str) -> str:
    """Return `host` in lower case without its port or `www.`; empty if it is loopback or invalid."""
    name = split_domain_port(host[:260])[0].removeprefix("www.")
    return "" if _LOOPBACK.fullmatch(name) or len(name) > 253 else name


def get_request_host(request: HttpRequest) -> str | None:
    """Return the request's normalized host, or None if it is missing or not in ALLOWED_HOSTS."""
    meta = request.META
    host_headers = meta.get("HTTP_HOST") or meta.get("SERVER_NAME"), meta.get("HTTP_X_FORWARDED_HOST")
    # An overridden `get_host` may depend on any part of the request.
    is_cacheable = getattr(request.get_host, "__module__", None) == HttpRequest.__module__
    if not is_cacheable or (name := _validated_hosts.get(host_headers)) is None:
        try:
            name = normalize_host(request.get_host())
        except DisallowedHost, KeyError:
            return None
        if is_cacheable and len(_validated_hosts) < 100 and len(str(host_headers)) < 600:
            _validated_hosts[host_headers] = name
    return name


def list_concrete_hosts() -> list[str]:
    """Return the hosts in SITE_URL and ALLOWED_HOSTS that are not patterns, the main site's first."""
    url = get_config().SITE_URL
    named = [url.split("/")[2]] if url else []
    return named + [host for host in settings.ALLOWED_HOSTS if host[:1] != "." and normalize_host(host)]


def list_configured_hosts() -> list[str]:
    """Return the concrete hosts, then example.com for each pattern such as .example.com."""
    domains = (host[1:] for host in settings.ALLOWED_HOSTS if host[:1] == ".")
    return [*list_concrete_hosts(), *filter(normalize_host, domains)]


def find_wildcard_pattern(host: str) -> str:
    """Return the wildcard in ALLOWED_HOSTS that matches the normalized `host`; empty if none."""
    patterns = (pattern.lower() for pattern in settings.ALLOWED_HOSTS if pattern[:1] == ".")
    return "*" if "*" in settings.ALLOWED_HOSTS else next(filter(host.endswith, patterns), "")


@cache
def get_site_id_key() -> str:
    """Return the key that stands for this project's SITE_ID among the known hosts; empty if it has none."""
    site_id = getattr(settings, "SITE_ID", None)
    return f"{SITE_ID_PREFIX}{site_id}" if isinstance(site_id, int) else ""


def qualify_host(host: str) -> str:
    """Append this project's SITE_ID to `host`, so that another project's worker resolves the same site."""
    return f"{host}@{key}" if (key := get_site_id_key()) else host


def is_local_site(site: str, known_hosts: Mapping[str, str]) -> bool:
    """Return whether this project serves `site`, rather than a project with another SITE_ID."""
    default_site = resolve_site("", known_hosts)
    return site == default_site if default_site else not site.startswith(SITE_ID_PREFIX)


def resolve_site(host: str, known_hosts: Mapping[str, str]) -> str | None:
    """Return the site that the normalized or qualified `host` serves, or None if that is not known yet.

    Until a second site is known, any host matched by "*" resolves to the main site. So does a host under a
    wildcard that was found to serve the main site: a forged host name only reaches that site.

    Projects that share a database are told apart by SITE_ID. The first one to crawl owns the main site and
    the host names. Each other one is a single site.
    """
    own_key = get_site_id_key()
    host, _, key = host.partition("@")
    key = key or own_key
    if key and known_hosts.get(key) != MAIN_SITE and any(n.startswith(SITE_ID_PREFIX) for n in known_hosts):
        return key
    if host in known_hosts or key != own_key:
        return known_hosts.get(host, MAIN_SITE)
    names = _list_configured_names()
    if not host or names[:1] == [host]:
        return MAIN_SITE
    if host in names or any(site and not site.startswith(SITE_ID_PREFIX) for site in known_hosts.values()):
        return None
    wildcard = find_wildcard_pattern(host)
    return MAIN_SITE if wildcard == "*" or (wildcard and wildcard in known_hosts) else None


@cache
def _list_configured_names() -> list[str]:
    return [normalize_host(name) for name in list_configured_hosts()]


def get_mount_prefix() -> str:
    """Return the script prefix from the settings, for a process that has no request."""
    return (settings.FORCE_SCRIPT_NAME or urlsplit(get_config().SITE_URL or "").path).rstrip("/")


@lru_cache(256)
def normalize_language(code: str) -> str:
    """Return the primary subtag of `code`, unless the site has a URL prefix for each of several regions."""
    code = code.strip().lower().replace("_", "-")
    primary = match[0] if (match := re.match(r"[a-z]{2,3}\b", code)) else ""
    siblings = [each.lower() for each, _ in settings.LANGUAGES if each.partition("-")[0] == primary]
    is_regional = code in siblings and len(siblings) > 1 and settings.LANGUAGES != global_settings.LANGUAGES
    return code if is_regional and is_language_prefix_patterns_used(settings.ROOT_URLCONF)[0] else primary


def get_prefix_code(path: str) -> str:
    """Return the code in LANGUAGES of the `i18n_patterns` prefix of `path`; empty if it has none."""
    if not is_language_prefix_patterns_used(settings.ROOT_URLCONF)[0]:
        return ""
    return translation.get_language_from_path(path.removeprefix(get_mount_prefix())) or ""


def get_path_language(path: str) -> str:
    return normalize_language(get_prefix_code(path))


def strip_language_prefix(path: str) -> str:
    """Return `path` without the language segment that `i18n_patterns` adds, if it has one."""
    if not get_prefix_code(path):
        return path
    mount_prefix = get_mount_prefix()
    return f"{mount_prefix}/{path.removeprefix(mount_prefix)[1:].partition('/')[2]}"


@lru_cache(256)
def list_language_variants(path: str, language: str) -> tuple[str, ...]:
    """Return `path` under each `i18n_patterns` prefix of the normalized `language`, or of all if empty."""
    if not is_language_prefix_patterns_used(settings.ROOT_URLCONF)[0]:
        return ()
    mount_prefix = get_mount_prefix()
    codes = (code for code, _ in settings.LANGUAGES if language in ("", normalize_language(code)))
    return tuple(f"{mount_prefix}/{code}{path.removeprefix(mount_prefix)}" for code in codes)


@lru_cache(32)
def is_html(content_type: str) -> bool:
    return content_type.lower().startswith(("text/html", "application/xhtml+xml"))


@lru_cache(1024)
def is_recordable(path: str) -> bool:
    """Return whether the normalized `path` is outside the admin and EXCLUDE."""
    return not _compile_admin_pattern().match(path) and not get_config().excludes(path)


@cache
def _compile_admin_pattern() -> re.Pattern[str]:
    # Loading the URLs first creates any custom admin sites.
    get_resolver().url_patterns  # noqa: B018
    roots = {re.escape(root) for root in (get_script_prefix(), f"{get_mount_prefix()}/")}
    prefixes = []
    for name in [*(f"{site.name}:index" for site in all_sites), "wagtailadmin_home"]:
        with suppress(NoReverseMatch):
            # Under i18n_patterns each language has its own prefix, though the default one may have none.
            first, second = (_reverse_in_language(name, language) for language in ("en", "fr"))
            if route := first if first == second else first.removeprefix("en/"):
                prefixes.append(("" if first == second else _LANGUAGE_PREFIX) + re.escape(route))
    return re.compile(f"(?:{'|'.join(roots)})(?:{'|'.join(prefixes) or '(?!)'})")


def _reverse_in_language(name: str, language: str) -> str:
    with translation.override(language):
        return reverse(name).removeprefix(get_script_prefix())


@receiver(setting_changed)
def _clear_caches(**kwargs: Any) -> None:
    _compile_admin_pattern.cache_clear()
    _list_configured_names.cache_clear()
    is_recordable.cache_clear()
    get_site_id_key.cache_clear()
    list_language_variants.cache_clear()
    normalize_language.cache_clear()
    _validated_hosts.clear()
