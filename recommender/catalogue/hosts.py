"""Determines which site each host serves, and the origin at which each site is crawled."""

import math
import re
import time
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from django.apps import apps
from django.conf import settings
from django.core.signals import setting_changed
from django.db.models import F, QuerySet
from django.dispatch import receiver

from recommender import database
from recommender.catalogue.pages import get_known_hosts
from recommender.catalogue.status import get_site_pages
from recommender.conf import get_config
from recommender.models.pages import Host, Status
from recommender.models.state import State
from recommender.time_units import DAY, HOUR, WEEK
from recommender.url_normalization import (
    MAIN_SITE,
    SITE_ID_PREFIX,
    find_wildcard_pattern,
    get_site_id_key,
    list_concrete_hosts,
    list_configured_hosts,
    normalize_host,
    qualify_host,
    resolve_site,
)
lazy from recommender.catalogue.crawler.client import is_allowed_host
lazy from recommender.catalogue.crawler.fingerprints import HostFingerprint, build_mask

MAX_COMPARISONS = 10
"""The maximum number of hosts from traffic that one call compares with the main site."""
MAX_HOSTS = 100
"""The maximum number of sites, and of aliases, that traffic may add."""
ROTATING_PAGE_COUNT = 100
"""How many further public pages, other ones each day, are compared on a host in the settings."""
RETRY_SECONDS = 300

type GetFingerprint = Callable[[str], HostFingerprint]


class _UnstoredHost(NamedTuple):
    """A host name that may be forged, so it has no row."""

    expires_at: float
    site: str | None


_unstored_hosts: dict[str, _UnstoredHost] = {}


def resolve_sites(hosts: Collection[str]) -> dict[str, str]:
    """Map normalized or qualified `hosts` to their sites, omitting those that serve none."""
    local_names = {host: host.partition("@")[0] for host in hosts}
    local_names = {host: name for host, name in local_names.items() if host in (name, qualify_host(name))}
    unstored_sites = register_hosts(list(local_names.values()))
    known_hosts = get_known_hosts()
    sites = {host: resolve_site(host, known_hosts) for host in hosts}
    sites |= {host: unstored_sites[name] for host, name in local_names.items() if name in unstored_sites}
    return {host: site for host, site in sites.items() if site is not None}


def find_origin(name: str) -> str:
    """Return the origin at which the host or site `name` is crawled. Most sites redirect to HTTPS."""
    if name.startswith(SITE_ID_PREFIX):
        name = MAIN_SITE
    if name == MAIN_SITE and (url := get_config().SITE_URL):
        return "{}://{}".format(*urlsplit(url))
    if name == MAIN_SITE and not list_concrete_hosts():
        name = _get_main_host_from_traffic() or name
    spellings = [host for host in list_configured_hosts() if name in (MAIN_SITE, normalize_host(host))]
    if name != MAIN_SITE:
        spellings += [name, f"www.{name}"]
    elif not spellings:
        spellings += ["localhost", *(host.lstrip(".") for host in settings.ALLOWED_HOSTS)]
    return f"https://{next(filter(is_allowed_host, spellings), spellings[0])}"


def get_site_domains() -> dict[str, str]:
    """Map the key of each contrib.sites Site to its normalized domain. Empty without that app."""
    if not apps.is_installed("django.contrib.sites"):
        return {}
    rows = apps.get_app_config("sites").get_model("Site")._default_manager.values_list("pk", "domain")
    return {f"{SITE_ID_PREFIX}{pk}": normalize_host(domain) for pk, domain in rows}


def register_site_id() -> None:
    """Give this project's SITE_ID the main site if no other SITE_ID owns it, or else a site of its own."""
    if not (key := get_site_id_key()) or Host.objects.filter(name=key).exists():
        return
    owners = Host.objects.filter(name__startswith=SITE_ID_PREFIX, site=MAIN_SITE)
    with database.atomic():
        # Lock the main site's row, so that two first cycles cannot both take it.
        Host.objects.filter(name=MAIN_SITE).update(site=MAIN_SITE)
        if domains := get_site_domains():
            # A project whose Site was replaced by a new one keeps its data.
            owners.exclude(name__in=domains).delete()
        Host.objects.get_or_create(name=key, defaults={"site": key if owners.exists() else MAIN_SITE})
        State.invalidate_caches()


def register_hosts(names: Collection[str]) -> dict[str, str | None]:
    """Compare new and stale `names` with the main site. Return the sites of those that get no row."""
    if resolve_site("", get_known_hosts()) != MAIN_SITE:
        # This project is one site, under every host name that it accepts.
        return {n: None for n in names if n and not (is_allowed_host(n) or is_allowed_host(f"www.{n}"))}
    now = time.time()
    configured = [normalize_host(host) for host in list_configured_hosts()]
    stored = {host.name: host for host in Host.objects.all()}
    # A site stays a site, but an alias may begin to serve its own pages.
    current = {name for name, host in stored.items() if name == host.site or host.compared_at > now - DAY}
    unresolved = set(names) - current - {MAIN_SITE, *configured[:1]}
    if len(_unstored_hosts) > 10_000:
        _unstored_hosts.clear()
    cached = {name for name, host in _unstored_hosts.items() if host.expires_at >= now}
    due = [name for name in dict.fromkeys(names) if name in unresolved and name not in cached]
    from_traffic = sorted((name for name in due if name not in configured), key=lambda n: n not in stored)
    # Load the crawler only if needed, to shorten the start-up of recommender_import.
    if due:
        get_fingerprint = cache(HostFingerprint)
        for name in [name for name in due if name in configured] + from_traffic[:MAX_COMPARISONS]:
            _unstored_hosts.pop(name, None)
            _register_host(name, name in configured, get_fingerprint)
    return {name: _unstored_hosts[name].site for name in unresolved if name in _unstored_hosts}


def _get_host_names() -> QuerySet[Host]:
    return Host.objects.exclude(name__startswith=SITE_ID_PREFIX)


def _get_aliases() -> QuerySet[Host]:
    return _get_host_names().exclude(name=F("site"))


def _get_main_host_from_traffic() -> str | None:
    return Host.objects.filter(is_main_origin=True).values_list("name", flat=True).first()


def _register_host(name: str, is_configured: bool, get_fingerprint: GetFingerprint) -> None:
    if not is_allowed_host(urlsplit(origin := find_origin(name)).netloc):
        return None
    main, other = get_fingerprint(find_origin(MAIN_SITE)), get_fingerprint(origin)
    is_main_known = bool(list_concrete_hosts() or _get_main_host_from_traffic())
    if other.home.status >= 500 or (main.home.status >= 500 and is_main_known):
        # Responses during an outage do not identify a site.
        return None
    if main is other or (not is_main_known and main.is_empty and not other.is_empty):
        return _store_host(name, MAIN_SITE, is_configured, is_main_origin=True)
    # Mask configured names in URLs only: a title that contains one is wrong on the other host.
    mask = build_mask(f"{'//' if is_configured else ''}{each.pattern}" for each in (main, other))
    paths = _select_compared_paths(is_configured)
    if other.home.host == main.home.host or main.has_same_content(other, mask, paths, is_configured):
        site = MAIN_SITE
    elif other.is_empty and not is_configured:
        return _cache_unstored_host(name, None)
    else:
        redirect_target = Host.objects.filter(name=other.home.host).exclude(name=name)
        site = redirect_target.values_list("site", flat=True).first() or other.home.host

    if not is_configured and not main.has_link_to_host(name) and _is_catch_all(other, get_fingerprint):
        if site != MAIN_SITE:
            return _cache_unstored_host(name, None)
        is_multi_site = _get_host_names().exclude(site=MAIN_SITE).exists()
        # With several sites and no configured host, a row is the only record of the main site's name.
        if is_main_known or not is_multi_site:
            if (wildcard := find_wildcard_pattern(name)).startswith(".") and not is_multi_site:
                _store_host(wildcard, MAIN_SITE, is_configured=True)
            return _cache_unstored_host(name, MAIN_SITE)
    if site not in (MAIN_SITE, name):
        _store_host(site, site, is_configured)
        if not Host.objects.filter(name=site).exists():
            return _cache_unstored_host(name, None)
    return _store_host(name, site, is_configured)


def _select_compared_paths(is_configured: bool) -> list[str]:
    paths = get_site_pages(MAIN_SITE).filter(status=Status.PUBLIC).values_list("path", flat=True)
    selected_paths = list(paths.order_by("-visits", "id")[:5])
    if is_configured and selected_paths:
        day_count = math.ceil(paths.count() / ROTATING_PAGE_COUNT)
        start = int(time.time() // DAY) % day_count * ROTATING_PAGE_COUNT
        selected_paths += paths.order_by("id")[start : start + ROTATING_PAGE_COUNT]
    return selected_paths


def _is_catch_all(fingerprint: HostFingerprint, get_fingerprint: GetFingerprint) -> bool:
    """Return whether a nonexistent host name gets the same pages, as a forged one would."""
    if not (wildcard := find_wildcard_pattern(fingerprint.name)):
        return False
    control = get_fingerprint(f"https://no-such-host{'.invalid' if wildcard == '*' else wildcard}")
    labels = [rf"\b{re.escape(each.name.partition('.')[0])}\b" for each in (control, fingerprint)]
    return control.has_same_content(fingerprint, build_mask([control.pattern, fingerprint.pattern, *labels]))


def _cache_unstored_host(name: str, site: str | None) -> None:
    _unstored_hosts[name] = _UnstoredHost(time.time() + (RETRY_SECONDS if site is None else HOUR), site)
    if _get_aliases().filter(name=name).delete()[0]:
        State.invalidate_caches()


def _store_host(name: str, site: str, is_configured: bool, is_main_origin: bool = False) -> None:
    previous_site = Host.objects.filter(name=name).values_list("site", flat=True).first()
    if name == site == previous_site:
        return None
    if previous_site is None and not is_configured:
        # Names in use are compared daily, so a flood of forged ones cannot evict them.
        expired = _get_aliases().filter(compared_at__lt=time.time() - WEEK, is_main_origin=False)
        expired.exclude(name__startswith=".").delete()
        if (Host.objects.filter(name=F("site")) if name == site else _get_aliases()).count() >= MAX_HOSTS:
            return _cache_unstored_host(name, MAIN_SITE if site == MAIN_SITE else None)
    values = {"site": site, "compared_at": time.time(), "is_main_origin": is_main_origin}
    Host.objects.update_or_create(name=name, defaults=values)
    if previous_site != site:
        State.invalidate_caches()
    return None


@receiver(setting_changed)
def _clear_cache(**kwargs: Any) -> None:
    _unstored_hosts.clear()
