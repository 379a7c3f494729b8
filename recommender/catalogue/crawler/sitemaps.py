"""Reads robots.txt and sitemaps."""

import re
from collections.abc import Callable
from contextlib import suppress
from xml.etree import ElementTree

from django.urls import NoReverseMatch, get_script_prefix, reverse
from django.utils.encoding import iri_to_uri
from protego import Protego

from recommender.catalogue.crawler.client import ROBOTS_AGENT, AnonymousClient, CrawlResponse
from recommender.catalogue.crawler.link_resolution import LinkResolver, LinkTarget
from recommender.catalogue.crawler.probe import Probe
from recommender.catalogue.crawler.results import CrawlResult, classify_failure
from recommender.catalogue.url_patterns import resolve_route
from recommender.models.pages import Reason
from recommender.url_normalization import MAX_PATH_LENGTH, is_recordable

# The limits that search engines set.
MAX_ROBOTS_BYTES = 500 * 1024
MAX_SITEMAP_BYTES = 50 * 2**20
_SITEMAP_URL_NAMES = (
    "django.contrib.sitemaps.views.index",
    "django.contrib.sitemaps.views.sitemap",
    "sitemap",
)


_BARE_AMPERSAND = re.compile(
    rb"(<!\[CDATA\[.*?(?:\]\]>|\Z))|&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);)", re.DOTALL
)


class RobotsRules:
    """The rules of the robots.txt that Django serves, and of the one that the public origin serves."""

    def __init__(self, text: str | None, public_text: str = "") -> None:
        # Until it has been read once, nothing is known to be allowed.
        texts = {"User-agent: *\nDisallow: /" if text is None else text, public_text}
        self.files = [Protego.parse(each) for each in sorted(texts) if each]

    def get_disallow_reason(self, path: str) -> str:
        """Return why `path` must not be requested; empty if it may be."""
        if not is_recordable(path):
            return Reason.EXCLUDED.value
        return "" if all(file.can_fetch(path, ROBOTS_AGENT) for file in self.files) else Reason.ROBOTS.value


def read_robots(client: AnonymousClient, resolver: LinkResolver) -> str | None:
    """Return the text of robots.txt; empty if there is none, and None if the request fails."""
    path = f"{resolver.prefix}/robots.txt"
    response = _fetch_file(
        path, lambda target: client.get(target, MAX_ROBOTS_BYTES, allow_any_host=True), resolver
    )
    return _decode_robots(response)


def read_public_robots(probe: Probe, resolver: LinkResolver) -> str | None:
    """Like `read_robots`, at the public origin, where a proxy may serve a static file."""
    # With a token, no view runs outside the isolation. The middleware's 202 counts as no file.
    return _decode_robots(
        _fetch_file("/robots.txt", lambda target: probe.send_probe(target, MAX_ROBOTS_BYTES), resolver)
    )


def _decode_robots(response: CrawlResponse) -> str | None:
    if response.is_error:
        return None
    text = response.body.decode("utf-8-sig", "replace").replace("\0", "")
    # A TemplateView serves it as text/html, but so does a view that answers every path.
    if response.status != 200 or (response.is_html and "<html" in text.lower()):
        return ""
    # RFC 9309 requires the first 500 KiB to be parsed. A line that is cut off could be another rule.
    lines = re.split(r"\r\n?|\n", text)[: -1 if response.is_truncated else None]
    # A comment may contain the time, which would pass for a change of rules.
    return "\n".join(line.partition("#")[0] for line in lines).strip()


def list_root_sitemaps(robots: RobotsRules, resolver: LinkResolver) -> list[str]:
    urls = [f"{resolver.prefix}/sitemap.xml", *(url for file in robots.files for url in file.sitemaps)]
    for name in _SITEMAP_URL_NAMES:
        with suppress(NoReverseMatch):
            urls.append(f"{resolver.prefix}/{reverse(name).removeprefix(get_script_prefix())}")
    return _extract_paths(urls, resolver)


def read_sitemap(path: str, client: AnonymousClient, resolver: LinkResolver) -> CrawlResult:
    """Return a sitemap's pages and child sitemaps, by path: its host may be a placeholder."""
    response = _fetch_file(path, lambda target: client.get(target, MAX_SITEMAP_BYTES), resolver)
    if failure := classify_failure(response):
        return failure
    body = response.body.removeprefix(b"\xef\xbb\xbf").strip()
    if re.match(rb"<!doctype html|<html", body, re.IGNORECASE):
        # A view that answers every path.
        return CrawlResult(Reason.GONE, "an HTML page")
    try:
        page_urls, sitemap_urls = _parse_sitemap(body)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        return CrawlResult(Reason.REFUSED, f"not a sitemap: {error}"[:100])
    links = [target for url in page_urls if (target := resolver.resolve_url(url, "/", True))]
    return CrawlResult(links=links, link_sources=[*map(LinkTarget, _extract_paths(sitemap_urls, resolver))])


def _parse_sitemap(body: bytes) -> tuple[list[str], list[str]]:
    """Return the page URLs and sitemap URLs of a text file, a sitemap, a sitemap index, or a feed."""
    if body.startswith(b"http"):
        return body.decode(errors="replace").split(), []
    # Sitemaps that are written by a template often leave the ampersands of query strings unescaped.
    root = ElementTree.fromstring(_BARE_AMPERSAND.sub(lambda match: match[1] or b"&amp;", body))
    elements = [*root.iterfind("{*}url/{*}loc"), *root.iterfind(".//{*}item/{*}link")]
    page_urls = [element.text or "" for element in elements]
    atom_links = root.iterfind("{*}entry/{*}link")
    page_urls += [link.get("href", "") for link in atom_links if link.get("rel", "alternate") == "alternate"]
    sitemap_urls = [(element.text or "").strip() for element in root.iterfind("{*}sitemap/{*}loc")]
    if not (page_urls or sitemap_urls or root.tag.endswith(("urlset", "sitemapindex", "rss", "feed"))):
        raise ValueError("it lists no URL")
    return [*filter(None, map(str.strip, page_urls))], [*filter(None, sitemap_urls)]


def _extract_paths(urls: list[str], resolver: LinkResolver) -> list[str]:
    paths = (iri_to_uri(resolver.get_local_path(url, "/", any_host=True)) for url in urls)
    return [path for path in dict.fromkeys(paths) if path and len(path) <= MAX_PATH_LENGTH and path[0] == "/"]


def _is_slug_lookup_error(path: str, response: CrawlResponse) -> bool:
    """Detect a view for any slug that has `get` where `get_object_or_404` belongs."""
    if not response.exception_name.endswith(("DoesNotExist", "KeyError")):
        return False
    match = resolve_route(path)
    return not (match and re.search("robots|sitemap", match.route))


def _fetch_file(path: str, get: Callable[[str], CrawlResponse], resolver: LinkResolver) -> CrawlResponse:
    target: str | None = path
    for _ in range(4):
        if not target or not is_recordable(target):
            break
        response = get(target)
        if _is_slug_lookup_error(target, response):
            break
        if not response.location:
            return response
        # Follow /sitemap.xml to /en/sitemap.xml, but not to a login page.
        target = resolver.get_local_path(response.location, "/")
        if target and not any(word in target.partition("?")[0] for word in ("sitemap", ".xml", ".txt")):
            break
    return CrawlResponse(path, 404)
