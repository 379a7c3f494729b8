"""Compares the content of two hosts, by their home pages and a sample of linked pages."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, partial
from typing import NamedTuple
from urllib.parse import urlsplit

from recommender.catalogue.crawler import sitemaps
from recommender.catalogue.crawler.client import AnonymousClient
from recommender.catalogue.crawler.link_resolution import LinkResolver
from recommender.catalogue.crawler.results import classify_response, parse_response
from recommender.catalogue.extraction.html import parse_html
from recommender.url_normalization import normalize_host

SAMPLE_COUNT = 6
"""How many times a differing page is requested, to identify its random or time-dependent parts."""
MAX_PAGES, MAX_THOROUGH_PAGES = 12, 50
"""How many pages are compared besides those that the caller names."""
TIMEOUT_SECONDS = 20
Mask = Callable[[str], str]


class PageSample(NamedTuple):
    status: int
    # After any redirect that keeps the path.
    host: str
    title: str
    words: list[str]
    urls: list[str]
    # The paths of the links that the crawler may follow.
    next_links: list[str]


def build_mask(patterns: Iterable[str]) -> Mask:
    """Return a function that masks `patterns`, which a page may echo from its request."""
    return partial(re.compile("|".join(sorted(patterns, key=len, reverse=True)), re.IGNORECASE).sub, "\0")


class HostFingerprint:
    """Samples of one origin's anonymous responses."""

    def __init__(self, origin: str) -> None:
        self.name = (urlsplit(origin).hostname or "").removeprefix("www.")
        self.pattern = rf"(www\.)?{re.escape(self.name)}(:\d+)?"
        self.client, self.resolver = AnonymousClient(origin), LinkResolver({normalize_host(self.name)})
        self.samples = defaultdict[str, list[PageSample]](list)
        self.root = f"{self.resolver.prefix}/"
        self.home = self._get_sample(self.root)
        for _ in range(3):
            if self.home.status != 200 and self.home.next_links:
                self.home = self._get_sample(self.home.next_links[0])

    @cached_property
    def sitemap_paths(self) -> list[str]:
        result = sitemaps.read_sitemap(f"{self.root}sitemap.xml", self.client, self.resolver)
        return [link.path for link in result.links if not link.index_path]

    @cached_property
    def robots(self) -> sitemaps.RobotsRules:
        return sitemaps.RobotsRules(sitemaps.read_robots(self.client, self.resolver))

    @property
    def is_empty(self) -> bool:
        return self.home.status != 200 and not self.sitemap_paths

    def has_link_to_host(self, host: str) -> bool:
        """Return whether the home page links to `host`."""
        return host in map(normalize_host, re.findall(r"//([^/?#\s]+)", " ".join(self.home.urls)))

    def has_same_content(
        self, other: HostFingerprint, mask: Mask, public_paths: Collection[str] = (), thorough: bool = False
    ) -> bool:
        """Compare the home page, `public_paths`, and the pages that these link to."""
        max_size, paths = MAX_THOROUGH_PAGES if thorough else MAX_PAGES, [self.root, *public_paths]
        # A sitemap is costly to render for every forged name.
        if thorough or self.home.status != 200:
            if set(self.sitemap_paths) != set(other.sitemap_paths):
                return False
            paths += self.sitemap_paths[:: 1 + 2 * len(self.sitemap_paths) // max_size]
        seen, deadline = set[str](), time.monotonic() + TIMEOUT_SECONDS
        for path in paths:
            if len(seen) == max_size + len(public_paths) or time.monotonic() > deadline:
                break
            if path in seen or (
                seen and (self.robots.get_disallow_reason(path) or other.robots.get_disallow_reason(path))
            ):
                continue
            seen.add(path)
            if not self._is_same_page(other, path, mask):
                return False
            paths += self._get_sample(path).next_links
        return True

    def _is_same_page(self, other: HostFingerprint, path: str, mask: Mask) -> bool:
        """Return whether the hosts differ at `path` by no more than repeated requests to one host do."""
        own_tokens, other_tokens = list[set[str]](), list[set[str]]()
        for number in range(SAMPLE_COUNT):
            for fingerprint, parts in (self, own_tokens), (other, other_tokens):
                sample = fingerprint._get_sample(path, number)
                tokens = [*sample.words, *sample.urls, f"title {sample.title}", f"status {sample.status}"]
                parts.append(set(map(mask, tokens)))
            always, their_always = set.intersection(*own_tokens), set.intersection(*other_tokens)
            ever, their_ever = set.union(*own_tokens), set.union(*other_tokens)
            if not (differences := (always - their_ever) | (their_always - ever)):
                return True
        noise = (ever - always) | (their_ever - their_always)
        return len(differences) <= len(noise) / 8 and not any(
            part.startswith(("title ", "status ")) for part in differences
        )

    def _get_sample(self, path: str, number: int = 0) -> PageSample:
        samples = self.samples[path]
        if len(samples) <= number:
            response = self.client.get(path, allow_any_host=True)
            result = classify_response(path, response, self.resolver)
            page = result.document or parse_response(response) or parse_html("", response.url)
            target = response.location.partition("?")[0]
            links = [] if result.reason else [*result.main_links, *result.links]
            links += filter(None, [self.resolver.resolve_link(target, "/")] if target else [])
            urls = [url.partition("?")[0] for url in (*page.links, page.canonical, target)]
            next_links = [link.path for link in links if not link.index_path]
            host = normalize_host(urlsplit(response.url).netloc)
            samples.append(PageSample(response.status, host, page.title, page.text.split(), urls, next_links))
        return samples[number]
