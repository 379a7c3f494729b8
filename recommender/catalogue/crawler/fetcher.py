"""Requests one URL, first through the proxy and then in process, and classifies the responses."""

from urllib.parse import urlsplit

from recommender.catalogue.crawler import sitemaps
from recommender.catalogue.crawler.client import AnonymousClient, CrawlResponse
from recommender.catalogue.crawler.link_resolution import LinkResolver
from recommender.catalogue.crawler.probe import Probe, list_public_origins
from recommender.catalogue.crawler.results import CrawlResult, classify_response
from recommender.catalogue.extraction.html import Document
from recommender.catalogue.hosts import find_origin
from recommender.catalogue.pages import get_known_hosts
from recommender.catalogue.status import REDIRECT_REASONS
from recommender.models.pages import CrawlState, LinkSource, Page, ProbeStatus, Reason
from recommender.url_normalization import SITE_ID_PREFIX, list_configured_hosts, normalize_host


class Fetcher:
    """Requests the URLs of one site. Close it after use."""

    def __init__(self, state: CrawlState) -> None:
        self.state = state
        origin = find_origin(state.site)
        self.host_names = {name for name, site in get_known_hosts().items() if site == state.site}
        self.host_names |= {normalize_host(urlsplit(url).netloc) for url in (origin, state.origin or origin)}
        if state.site.startswith(SITE_ID_PREFIX):
            self.host_names.update(map(normalize_host, list_configured_hosts()))
        self.client = AnonymousClient(state.origin or origin, self.host_names)
        self.resolver = LinkResolver(self.host_names)
        self.robots = sitemaps.RobotsRules(state.robots_txt, state.public_robots_txt)
        self.probe = Probe(state.probe_origin) if state.probe_origin else None

    def close(self) -> None:
        if self.probe:
            self.probe.close()

    def fetch_page(
        self, page: Page, is_home: bool = False, ignore_robots: bool = False
    ) -> CrawlResult | None:
        """Set `page.disallow_reason` and request the page. Return None if it must not be requested."""
        page.disallow_reason = self.robots.get_disallow_reason(page.path)
        is_overridden = page.disallow_reason == Reason.ROBOTS and (page.allowed or ignore_robots)
        if page.disallow_reason and not is_overridden:
            return None
        is_unavailable = bool(self.state.probe_error) and not page.trusted
        if is_unavailable and page.probe_status == ProbeStatus.RESTRICTED:
            return CrawlResult(Reason.PROXY, page.detail, probe_status=ProbeStatus.RESTRICTED)
        result = self.fetch_path(page.path, is_home, is_trusted=page.trusted)
        if result.probe_status is None and not (self.probe and not page.trusted):
            # Without a probe, a page keeps its confirmation, and a new one waits for it.
            is_new = not page.was_public and page.probe_status != ProbeStatus.PASSED
            waiting_status = ProbeStatus.UNCONFIRMED if is_new else page.probe_status
            result.probe_status = waiting_status if is_unavailable else ""
        return result

    def refresh_robots(self) -> None:
        """Read both robots.txt files into `state`. One that fails keeps its last rules."""
        state, text = self.state, sitemaps.read_robots(self.client, self.resolver)
        public_text = sitemaps.read_public_robots(self.probe, self.resolver) if self.probe else None
        state.robots_failed = text is None
        state.robots_txt = state.robots_txt if text is None else text
        state.public_robots_txt = state.public_robots_txt if public_text is None else public_text
        self.robots = sitemaps.RobotsRules(state.robots_txt, state.public_robots_txt)

    def fetch_link_source(self, source: LinkSource) -> CrawlResult:
        if not source.index_path:
            return sitemaps.read_sitemap(source.path, self.client, self.resolver)
        if reason := self.robots.get_disallow_reason(source.path):
            return CrawlResult(reason)
        result = self.fetch_path(source.path)
        # Later pages of an index are often "noindex, follow".
        result.reason = "" if result.reason == Reason.NOINDEX else result.reason
        return result

    def fetch_path(self, path: str, is_home: bool = False, is_trusted: bool = False) -> CrawlResult:
        """Probe `path`, so that a restricted view does not run, and then request it in process."""
        if self.probe is None or is_trusted:
            return self._request_in_process(path, is_home)
        response = self.probe.send_probe(path)
        public = None if response.is_signed else classify_response(path, response, self.resolver)
        if public and not public.document:
            public.is_probe_timeout = response.is_timeout
            return _classify_probe_failure(public)
        result = self._request_in_process(path, is_home)
        if public and result.document and not _is_same_document(public.document, result.document):
            return _classify_probe_failure(CrawlResult(Reason.REFUSED, "HTTP 200 with another page"))
        if public is None or result.document:
            result.probe_status = ProbeStatus.PASSED
        return result

    def connect_probe(self) -> str:
        """Set `probe` to the first public origin that reaches this project. Return why none does, if so."""
        self.close()
        self.probe, errors = None, []
        origins = list_public_origins(self.state.site)
        for origin in origins:
            probe = Probe(origin)
            response = self._probe_home_page(probe)
            if response.is_signed or self._is_cached_page(response):
                self.probe = probe
                return ""
            probe.close()
            errors.append(f"{response.url}: {response.exception_name or f'HTTP {response.status}'}")
            secure_origin = f"https://{urlsplit(origin).hostname}"
            if response.location.startswith(f"{secure_origin}/") and secure_origin not in origins:
                origins.append(secure_origin)
        return "; ".join(errors) or "Neither SITE_URL nor ALLOWED_HOSTS names a public host."

    def _probe_home_page(self, probe: Probe) -> CrawlResponse:
        """Probe the home page, following redirects within the origin, such as to a language."""
        response = probe.send_probe(f"{self.resolver.prefix}/")
        for _ in range(3):
            path = urlsplit(response.url).path
            is_local = response.location.startswith(f"{probe.origin}/")
            if not (is_local and (target := classify_response(path, response, self.resolver).points_to)):
                break
            response = probe.send_probe(target)
        return response

    def _is_cached_page(self, response: CrawlResponse) -> bool:
        path = urlsplit(response.url).path
        document = classify_response(path, response, self.resolver).document
        return bool(document) and _is_same_document(document, self._request_in_process(path).document)

    def _request_in_process(self, path: str, is_home: bool = False) -> CrawlResult:
        response = self.client.get(path, allow_any_host=is_home)
        if is_home and response.status < 400:
            # Skip the redirect to https or www for every other page.
            self.client.origin = response.url.removesuffix(path)
            self.host_names.add(normalize_host(urlsplit(response.url).netloc))
        return classify_response(path, response, self.resolver)


def _classify_probe_failure(result: CrawlResult) -> CrawlResult:
    """Adapt the `result` of a probe that the middleware did not answer."""
    if result.reason == Reason.ERROR:
        result.detail = f"{result.detail} from the proxy"
        return result
    result.probe_status = ProbeStatus.RESTRICTED
    if result.reason not in (*REDIRECT_REASONS, Reason.NOT_HTML):
        result.reason = Reason.PROXY
    return result


def _is_same_document(public: Document | None, crawled: Document | None) -> bool:
    """Return whether `public` is a cached copy of `crawled`, rather than a proxy's own page."""
    if not public or not crawled or (public.title, public.heading) != (crawled.title, crawled.heading):
        return False
    public_words, crawled_words = set(public.text.split()), set(crawled.text.split())
    return 2 * len(public_words & crawled_words) >= max(len(public_words), len(crawled_words))
