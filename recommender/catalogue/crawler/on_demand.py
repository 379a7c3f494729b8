"""Crawls one page immediately, for an editor."""

from contextlib import closing

from recommender.catalogue.crawler import confirmation
from recommender.catalogue.crawler.fetcher import Fetcher
from recommender.catalogue.crawler.recorder import Recorder
from recommender.catalogue.extraction.titles import clean_titles
from recommender.catalogue.pages import ensure_pages, get_known_hosts, parse_address, update_pages
from recommender.catalogue.secret_paths import is_masked
from recommender.catalogue.status import can_allow, get_site_pages
from recommender.models.pages import RECOMMENDABLE_STATUSES, CrawlState, Page, PageContent, Reason
from recommender.models.state import State
from recommender.url_normalization import is_local_site, is_recordable

TITLE_SAMPLE_SIZE = 200


def crawl_address(address: str, site: str) -> Page:
    """Crawl the path or URL `address`, and return its page. Raise ValueError if it cannot be a page."""
    site, (path, *_) = parse_address(address, site)
    if not is_recordable(path):
        raise ValueError(Reason.EXCLUDED.label)
    page = Page.objects.get(pk=ensure_pages(site, [path])[path])
    crawl_page(page)
    return page


def crawl_page(page: Page, as_allowed: bool = False) -> None:
    """Request `page` and store the result. The worker's next cycle derives the effect on other pages."""
    row = get_site_pages(page.site).filter(pk=page.pk)
    if is_masked(page.path):
        return
    if not is_local_site(page.site, get_known_hosts()):
        # Only the project with that SITE_ID can render it.
        row.update(needs_recrawl=True)
        return
    state = CrawlState.objects.get_or_create(site=page.site)[0]
    page.refresh_from_db()
    # This is not saved. It makes the crawl ignore robots.txt, and store the content of a noindex page.
    page.allowed |= as_allowed
    with closing(Fetcher(state)) as fetcher:
        if confirmation.is_probe_state_stale(state):
            confirmation.update_probe_state(fetcher)
        if state.robots_txt is None:
            fetcher.refresh_robots()
        if (result := fetcher.fetch_page(page)) and result.is_probe_timeout:
            # This request may occupy the site's only web worker, so leave the probe to the next cycle.
            fetcher.probe, state.probe_error = None, result.detail
            result = fetcher.fetch_page(page)
            row.update(needs_recrawl=True)
        Recorder(state, fetcher.resolver).store_results([(page, result)])
    update_pages(row, title=_choose_title(page))
    State.invalidate_caches()
    page.refresh_from_db()


def allow_page(page: Page) -> bool:
    """Crawl `page`, and recommend it even if it is unlinked or noindex. Return False if the request fails."""
    crawl_page(page, as_allowed=True)
    if can_allow(page):
        update_pages(Page.objects.filter(pk=page.pk), allowed=True, withdrawn=False, due_at=page.crawled_at)
        page.refresh_from_db()
    return page.status in RECOMMENDABLE_STATUSES


def _choose_title(page: Page) -> str:
    """Return the title of `page` without the site's name, which a sample of the other titles reveals."""
    contents = PageContent.objects.values_list("page", "title", "heading")
    sample = contents.filter(page__site=page.site, page__language=page.language).exclude(page=page)
    rows = [*sample[:TITLE_SAMPLE_SIZE], *contents.filter(page=page)]
    return clean_titles({pk: (title, heading) for pk, title, heading in rows}).get(page.pk, page.title)
