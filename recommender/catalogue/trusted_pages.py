"""The titles of TRUSTED pages."""

import logging
import time
from urllib.parse import unquote

from recommender import database
from recommender.catalogue import bulk
from recommender.catalogue.extraction.titles import normalize_text
from recommender.catalogue.status import get_site_pages, update_status
from recommender.conf import get_config
from recommender.models.pages import Page
from recommender.models.state import State

logger = logging.getLogger("recommender")
RETRY_SECONDS = 300


class TitleHookError(Exception):
    pass


def fetch_title(path: str) -> str | None:
    """Return the result of TRUSTED_TITLE for `path`, or raise TitleHookError."""
    hook = get_config().TRUSTED_TITLE
    try:
        with database.atomic():
            title = hook(unquote(path)) if hook else None
            return None if title is None else normalize_text(str(title), 300)
    except Exception as error:
        # The message may quote the path.
        raise TitleHookError(type(error).__name__) from None


def is_known_page(path: str) -> bool:
    try:
        return fetch_title(path) is not None
    except TitleHookError:
        return False


def refresh_titles(site: str, deadline: float, interval: float) -> None:
    """Call TRUSTED_TITLE for the pages that are due, until the monotonic `deadline`."""
    now, failures = time.time(), set()
    due = get_site_pages(site).filter(title_due__lte=now).order_by("title_due", "-visits")
    while time.monotonic() < deadline and (pages := list(due[:500])):
        updates, title_changes = {}, False
        for page in pages:
            try:
                title = fetch_title(page.path)
            except TitleHookError as error:
                failures.add(str(error))
                updates[page.pk] = (page.trusted, page.title, now + RETRY_SECONDS)
            else:
                # A crawled title takes precedence.
                public = page.crawled_at and not page.reason and not page.disallow_reason
                kept = page.title if public or title is None else title
                title_changes |= kept != page.title
                updates[page.pk] = (title is not None, kept, now + interval)
            if time.monotonic() > deadline:
                break
        with database.atomic():
            bulk.assign_values(Page, ("trusted", "title", "title_due"), updates)
            if update_status(get_site_pages(site).filter(pk__in=updates)) or title_changes:
                State.invalidate_caches()
    if failures:
        logger.error("TRUSTED_TITLE raised %s.", ", ".join(sorted(failures)))
