"""The page views among an access log's requests."""

import re
from collections.abc import Iterable
from functools import cached_property
from urllib.parse import unquote

import numpy as np
from django.conf import settings

from recommender.capture.request_filters import has_opted_out, is_bot, is_navigation
from recommender.importing.client_ids import (
    AGENT_MASK,
    HopsByAddress,
    has_forwarded_extra,
    hash_client_addresses,
)
from recommender.importing.fields import HEADER_FIELDS, NULL_VALUES, Batch, RowFunction
from recommender.importing.page_views import (
    GAP,
    Column,
    PageRegistry,
    PageViews,
    concatenate_views,
    hash_path,
    hash_text,
    split_url,
)
from recommender.importing.report import ImportReport, InvalidImportError, SkipReason
from recommender.importing.timestamps import TimestampParser
from recommender.models.pages import Page, Status
from recommender.url_normalization import is_html, normalize_path

# Substitutes for the content type, which most logs lack.
_NOT_HTML = re.compile(
    r"""\.(css|[cm]?js|map|wasm|json|webmanifest|xml|xslt?|rss|atom|rdf|txt|md|csv|tsv|ics|ya?ml|log|conf
        |png|jpe?g|gif|webp|avif|heic|svgz?|ico|bmp|tiff?|xbm|woff2?|ttf|otf|eot|swf
        |mp[34]|m4[asv]|m3u8|ts|og[agv]|opus|wav|flac|webm|mov|avi|vtt
        |pdf|epub|e?ps|rtf|docx?|xlsx?|pptx?|od[pst]
        |zip|t?gz|bz2|xz|zst|7z|rar|tar|jar|whl|gem|deb|rpm|apk|dmg|exe|msi|iso|bin|py|rb|sh|patch)$
    |/(feeds?|rss2?|atom|jsi18n|graphql|autocomplete)/?$
    |^(/[a-z]{2}(-[a-z]+)?)?/(api|ajax|feeds?|\.well-known|__debug__|__reload__|recommender)/
    |^/(healthz?|healthcheck|readyz|livez|ping|metrics)/?$""",
    re.VERBOSE | re.IGNORECASE,
)
_FEED_QUERY = re.compile(r"[?&](format|feed|flav|output)=(rss|atom|json|xml)")
_NO_AGENT = 1 << 32
"""The code of an empty user agent. It has no bit of AGENT_MASK."""


class LogReader:
    """Reads the logs of one import. Its row functions return an index, a hash or a `SkipReason.code`."""

    def __init__(self, pages: PageRegistry, report: ImportReport) -> None:
        self.pages, self.report = pages, report
        self.hops_by_address: HopsByAddress = {}
        page_fields = ("request", "method", "path", "query", "host", "content_type", "edge_location")
        self._classify_statuses = RowFunction(_classify_status, "status")
        self._resolve_pages = RowFunction(self._resolve_page, *page_fields)
        self._hash_agents = RowFunction(_hash_agent, "agent", *HEADER_FIELDS)
        self._hash_referrers = RowFunction(_hash_referrer, "referrer")
        urls = (settings.STATIC_URL, settings.MEDIA_URL)
        self._asset_prefixes = tuple(url for url in urls if url and url.startswith("/") and url != "/")

    def read_batches(self, batches: Iterable[Batch], timestamps: TimestampParser) -> PageViews:
        parts, agent_masks, untimed_count, has_agents = [], [], 0, False
        for batch in batches:
            _check_agent_field(batch)
            batch, _ = self._filter_rows(batch, self._classify_statuses(batch))
            batch, pages = self._filter_rows(batch, self._resolve_pages(batch))
            agents = self._hash_agents(batch)
            self.report.add_skipped_lines(agents)
            has_agents |= "agent" in batch.columns and bool((agents != _NO_AGENT).any())
            parsed_times, texts = timestamps.parse_batch(batch)
            times = timestamps.resolve_times(parsed_times, batch.line_numbers)
            if (rows := np.flatnonzero(np.isnan(times) & (agents >= 0))).size:
                cause = f"{texts[rows[0]][:60]!r} is not a date and time"
                self.report.add_unreadable_lines(batch.line_numbers[rows[0]], cause, len(rows))
                untimed_count += len(rows)
            if has_forwarded_extra(batch):
                batch.sources["forwarded"] = "an address outside the format's own fields"
            else:
                batch.columns.pop("extra", None)
            clients = hash_client_addresses(batch, self.hops_by_address) ^ (agents & AGENT_MASK)
            views = PageViews(
                clients, times, pages.astype(np.int32), self._hash_referrers(batch).astype(np.uint32)
            )
            views.select_rows(is_view := (agents >= 0) & ~np.isnan(times))
            self.report.add_views(len(views))
            parts.append(views)
            agent_masks.append(agents[is_view] != _NO_AGENT)
        views = concatenate_views(parts, has_addresses=True)
        if untimed_count > len(views):
            raise InvalidImportError(f"most times are unreadable. The first is {self.report.first_error}.")
        if has_agents:
            views.select_rows(has_agent := np.concatenate(agent_masks))
            self.report.skipped[SkipReason.BOT] += int((~has_agent).sum())
        elif len(views):
            self.report.notes.append("A log has no user agents, so its bots count as visitors.")
        return views

    def _filter_rows(self, batch: Batch, codes: Column) -> tuple[Batch, Column]:
        if (rows := np.flatnonzero(codes == SkipReason.UNREADABLE.code)).size:
            self.report.add_unreadable_lines(batch.line_numbers[rows[0]], "its status or URL is damaged", 0)
        self.report.add_skipped_lines(codes)
        return batch.select_rows(codes >= 0), codes[codes >= 0]

    def _resolve_page(
        self,
        request: str = "",
        method: str = "GET",
        path: str = "",
        query: str = "",
        host: str = "",
        content_type: str = "",
        edge_location: str = "",
    ) -> int:
        if " " in request or not path:
            # The request line has the URL before any internal rewrite.
            request = request if " " in request else f"{method} {request}"
            method, _, path = (request.rpartition(" HTTP/")[0] or request).partition(" ")
        if method.upper() != "GET":
            return SkipReason.METHOD.code
        has_type = "/" in content_type
        if has_type and not is_html(content_type):
            return SkipReason.ASSET.code
        if query not in NULL_VALUES and "?" not in path:
            path = f"{path}?{query.removeprefix('?')}"
        # CloudFront percent-encodes URLs a second time.
        url_host, target = split_url(path.replace("%25", "%") if edge_location else path)
        if (stored_path := _normalize_logged_path(target)) is None:
            return SkipReason.NO_PAGE.code
        if not has_type and (self._is_asset(stored_path) or _FEED_QUERY.search(target)):
            return SkipReason.ASSET.code
        if "%EF%BF%BD" in stored_path:
            return SkipReason.UNREADABLE.code
        return self.pages.get_index(url_host or host.strip(" -"), stored_path)

    def _is_asset(self, path: str) -> bool:
        has_asset_name = path.startswith(self._asset_prefixes) or _NOT_HTML.search(path.partition("?")[0])
        return bool(has_asset_name) and path not in self._public_paths

    @cached_property
    def _public_paths(self) -> set[str]:
        """The catalogue overrides a guess from the name: /wiki/Node.js is a page."""
        return set(Page.objects.filter(status=Status.PUBLIC).values_list("path", flat=True))


def _check_agent_field(batch: Batch) -> None:
    """Refuse a log that only resembles a preset, and has its user agents in another field."""
    if "extra" in batch.columns:
        counts = {
            name: " ".join(batch.columns.get(name, [])[:50]).count("Mozilla/")
            for name in ("agent", "referrer", "extra")
        }
        if not counts["agent"] and 2 * max(counts.values()) > min(len(batch), 50):
            raise InvalidImportError(
                f"from line {batch.line_numbers[0]}, the user agent is not where the combined format has it. "
                "Paste the server's log_format, LogFormat or access_log_format as --format."
            )


def _classify_status(status: str = "200") -> int:
    if status[:3] in ("200", "304"):
        return 0
    is_status = status[:3].isdigit() or status in NULL_VALUES
    return (SkipReason.STATUS if is_status else SkipReason.UNREADABLE).code


def _normalize_logged_path(target: str) -> str | None:
    # nginx and Apache escape bytes as \xHH.
    return normalize_path(target.replace("\\x", "%"))


def _hash_referrer(referrer: str = "") -> int:
    return hash_path(_normalize_logged_path(split_url(referrer)[1]) or GAP)


def _hash_agent(agent: str | None = None, **headers: str) -> int:
    meta = {name: value for name, value in headers.items() if value not in NULL_VALUES}
    if has_opted_out(meta):
        return SkipReason.OPTED_OUT.code
    if not is_navigation(meta):
        return SkipReason.BACKGROUND.code
    if agent is None:
        return 0
    if agent in NULL_VALUES:
        return _NO_AGENT
    if " " not in agent:
        # IIS writes a space as +, and CloudFront percent-encodes it once or twice.
        agent = unquote(unquote(agent.replace("+", " ")))
    return SkipReason.BOT.code if is_bot(agent) else hash_text(agent) & AGENT_MASK
