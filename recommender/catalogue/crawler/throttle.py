"""Tells a rate limit or an outage from the failure of single pages, and slows the crawl down for it.

A rate limit often answers 403, exactly as a login does. So such results are held back until a control page,
which passed moments ago, has been requested again. If that fails too, they are discarded.
"""

import time
from collections.abc import Callable

from recommender.catalogue.crawler.results import CrawlResult
from recommender.catalogue.url_patterns import get_url_pattern
from recommender.models.pages import CrawlState, CrawlTarget, Page
from recommender.time_units import MINUTE

MAX_HELD_RESULTS = 5
MAX_NEW_FAILURES = 20
"""This many consecutive failures of working pages end a cycle that has no control page."""
MAX_BACKOFFS = 5
"""After this many pauses in a row, 31 minutes in all, the failures are accepted as real."""
MIN_REQUEST_LIMIT, MAX_REQUEST_LIMIT = 10, 10_000

type CrawledTarget = tuple[CrawlTarget, CrawlResult | None]


class Throttle:
    """The pace of one cycle. It keeps what outlasts the cycle in `state`, which the caller saves."""

    def __init__(self, state: CrawlState, fetch_path: Callable[[str], CrawlResult]) -> None:
        self.state, self.fetch_path = state, fetch_path
        self.is_stopped = False
        self._started_at = time.time()
        self._request_count = self._new_failure_count = 0
        self._held: list[CrawledTarget] = []
        # The last path that passed: of each URL pattern, and under "", of all.
        self._control_paths: dict[str, str] = {}

    def try_resume(self, force: bool) -> bool:
        """Return whether the cycle may start. With `force`, test a pause's control page before it ends."""
        state = self.state
        is_paused = time.time() < state.paused_until
        if is_paused and not force:
            return False
        if path := state.control_path:
            if not self.fetch_path(path).may_be_throttled:
                self._add_control_path(path)
            elif is_paused:
                return False
            elif state.backoff_count < MAX_BACKOFFS:
                self._start_backoff(path)
                return False
        state.control_path, state.backoff_count, state.paused_until = "", 0, 0
        return True

    def offer_control_page(self, target: CrawlTarget, result: CrawlResult | None) -> None:
        # A trusted page is not probed, but a control page is.
        if result and result.document and not (isinstance(target, Page) and target.trusted):
            self._add_control_path(target.path)

    def _add_control_path(self, path: str) -> None:
        self._control_paths[""] = self._control_paths[get_url_pattern(path)] = path
        self._new_failure_count = 0

    def submit_result(self, target: CrawlTarget, result: CrawlResult | None) -> list[CrawledTarget]:
        """Count a request, and return the results that may be stored now."""
        self._request_count += result is not None
        if self._request_count == self.state.request_limit > 0:
            # No failure so far, so the next minute tries a higher rate.
            higher_limit = self.state.request_limit * 5 // 4
            self.state.request_limit = higher_limit if higher_limit <= MAX_REQUEST_LIMIT else 0
            self._stop_until(self._started_at + MINUTE)
        if result and result.may_be_throttled and not result.is_resumable:
            self._held.append((target, result))
            return self.flush_results() if len(self._held) == MAX_HELD_RESULTS else []
        self.offer_control_page(target, result)
        return [(target, result)]

    def flush_results(self) -> list[CrawledTarget]:
        """Return the held results, unless a control page shows that they are not the pages' own failures."""
        held, self._held = self._held, []
        if not self._control_paths:
            self._new_failure_count += sum(not target.reason and target.crawled_at > 0 for target, _ in held)
            self.is_stopped |= self._new_failure_count >= MAX_NEW_FAILURES
            return held
        patterns = {get_url_pattern(target.path) for target, _ in held}
        for path in {self._control_paths.get(pattern, self._control_paths[""]) for pattern in patterns}:
            if self.fetch_path(path).may_be_throttled:
                self.state.request_limit = max(MIN_REQUEST_LIMIT, self._request_count * 3 // 4)
                self._start_backoff(path)
                return []
        return held

    def _start_backoff(self, control_path: str) -> None:
        self._stop_until(time.time() + MINUTE * 2**self.state.backoff_count)
        self.state.control_path = control_path
        self.state.backoff_count += 1

    def _stop_until(self, timestamp: float) -> None:
        # A little early, so that a worker that runs each minute does not miss a whole cycle.
        self.is_stopped, self.state.paused_until = True, timestamp - 5
