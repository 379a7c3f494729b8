"""Real requests through the site's proxy, which can restrict paths that Django would serve to anyone."""

import ipaddress
import re
import time
import zlib
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from ssl import SSLError
from urllib.parse import urlsplit

from django.conf import settings

from recommender.catalogue import probe_protocol
from recommender.catalogue.crawler.client import (
    ACCEPT,
    CLIENT_ADDRESS,
    MAX_PAGE_BYTES,
    USER_AGENT,
    CrawlResponse,
)
from recommender.catalogue.crawler.timeouts import CrawlTimeoutError, enforce_timeout
from recommender.catalogue.hosts import get_site_domains
from recommender.compat import clear_ssl_errors, is_test_run
from recommender.conf import get_config
from recommender.url_normalization import (
    MAIN_SITE,
    SITE_ID_PREFIX,
    get_site_id_key,
    list_concrete_hosts,
    normalize_host,
)

TIMEOUT_SECONDS = 5.0
MIN_INTERVAL_SECONDS = 0.02
"""At most 50 requests a second."""
# A proxy that trusts the worker's network then applies its rules for outsiders, and not its allow list.
_HEADERS = {"User-Agent": USER_AGENT, "Accept": ACCEPT, "X-Forwarded-For": CLIENT_ADDRESS}
_PRIVATE_DOMAINS = (".localhost", ".local", ".internal")
# RFC 2606.
_RESERVED_NAME = re.compile(
    r"(^|\.)(example\.(com|net|org)|example|test|invalid|testserver)\.?(:\d+)?$", re.I
)


def is_probe_required() -> bool:
    """Return False where the crawl alone decides which pages are public."""
    config = get_config()
    if not config.PROBE_PUBLIC_URLS or settings.DEBUG or is_test_run():
        return False
    hosts = [urlsplit(config.SITE_URL).netloc] if config.SITE_URL else settings.ALLOWED_HOSTS
    names = [host for host in hosts if normalize_host(host.lstrip(".")) or host in ("*", "testserver")]
    return not names or not all(map(_RESERVED_NAME.search, names))


def list_public_origins(site: str) -> list[str]:
    """Return the origins at which `site` may be probed. They come from the settings, never from traffic."""
    is_default_site = site == MAIN_SITE or site.startswith(SITE_ID_PREFIX)
    if is_default_site and (url := get_config().SITE_URL):
        return ["{}://{}".format(*urlsplit(url))]
    # An IP address seldom has a certificate or a virtual host, and bypasses a CDN.
    hosts = sorted(
        filter(_is_public_host, list_concrete_hosts()), key=lambda host: bool(_parse_address(host))
    )
    names = [normalize_host(host) for host in hosts]
    if is_default_site:
        # Projects with different SITE_IDs may share one ALLOWED_HOSTS. Another alias may bypass the proxy.
        site = next(
            (name for name in (get_site_domains().get(get_site_id_key(), ""), *names) if name in names), ""
        )
    spellings = [host for host, name in zip(hosts, names, strict=True) if name == site]
    return [f"{scheme}://{host}" for scheme in ("https", "http") for host in spellings]


def _is_public_host(host: str) -> bool:
    """Return False for a container's name or a private address, which would bypass the proxy."""
    if address := _parse_address(host):
        return address.is_global
    return "." in host and not host.endswith(_PRIVATE_DOMAINS) and not _RESERVED_NAME.search(host)


def _parse_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]"))
    return None


class Probe:
    """One keep-alive connection to `origin`. It sends no cookies and follows no redirects."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        parts = urlsplit(origin)
        connection_class = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._connection = connection_class(parts.hostname or "", parts.port, timeout=TIMEOUT_SECONDS)
        self._next_request_time = 0.0

    def send_probe(self, path: str, max_size: int = MAX_PAGE_BYTES) -> CrawlResponse:
        """Request `path` with a token, so that the middleware answers instead of the view."""
        base_path, _, query = path.partition("?")
        token = probe_protocol.create_token(base_path)
        target = f"{path}{'&' if query else '?'}{probe_protocol.PARAMETER}={token}"
        response = self._fetch_target(target, max_size)
        response.url = self.origin + path
        response.is_signed = response.status == 202 and response.body == probe_protocol.sign_response(token)
        if location := response.headers.get("location"):
            response.headers["location"] = probe_protocol.TOKEN_PATTERN.sub("", location)
        return response

    def _fetch_target(self, target: str, max_size: int) -> CrawlResponse:
        """Request `target`. A network error gives status 502."""
        time.sleep(max(0, self._next_request_time - time.monotonic()))
        self._next_request_time = time.monotonic() + MIN_INTERVAL_SECONDS
        try:
            with enforce_timeout(2 * TIMEOUT_SECONDS):
                if self._connection.sock:
                    # The server may have closed the idle connection.
                    with suppress(ConnectionError, SSLError):
                        return self._send_request(target, max_size)
                    self.close()
                return self._send_request(target, max_size)
        except (OSError, HTTPException, CrawlTimeoutError, ValueError, zlib.error) as error:
            self.close()
            return CrawlResponse(self.origin + target, 502, exception_name=type(error).__name__)

    def close(self) -> None:
        self._connection.close()
        clear_ssl_errors()

    def _send_request(self, target: str, max_size: int) -> CrawlResponse:
        self._connection.request("GET", target, headers=_HEADERS)
        with self._connection.getresponse() as raw:
            headers = {name.lower(): value for name, value in raw.getheaders()}
            response = CrawlResponse(self.origin + target, raw.status, headers)
            response.charset = raw.headers.get_content_charset("utf-8")
            response.set_body(raw.read(max_size + 1), max_size)
        if response.is_truncated:
            self.close()
        return response
