"""The person behind one request, and the recording of their page view."""

import time
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from django.http import HttpRequest
from django.utils.functional import cached_property

from recommender import compat
from recommender.capture import cookies, log, request_filters
from recommender.capture.backends import event_buffer
from recommender.capture.clients import compute_client_key, compute_visitor_key
from recommender.capture.cookies import PageView, VisitState
from recommender.capture.errors import record_error
from recommender.capture.navigation import (
    Navigation,
    NavigationType,
    classify_navigation,
    classify_without_cookie,
    parse_referrer,
)
from recommender.capture.retained_history import decode_read_times
from recommender.catalogue.credentials import has_credentials
from recommender.conf import get_config
from recommender.url_normalization import (
    get_request_host,
    is_recordable,
    normalize_request_path,
    qualify_host,
)

DATABASE_TIMEOUT = 0.05
"""The seconds that one request may wait for the database in total, when the serving index cannot answer."""
RELOAD_LOG_INTERVAL = 60

current_visitor = ContextVar["Visitor | None"]("current_visitor", default=None)


class Visitor:
    """`path` and `host` are read on first use, after the layers that may change them."""

    # True if only the script, and no response of the site, shows that `path` exists.
    is_reported = False
    # True once a view has called `recommend`.
    has_personal_links = False
    # True once the response is known to stream, so that tags run after the middleware has returned.
    is_streaming = is_stream_private = False
    # The page ids that `recommend` has returned for each query, and those that the tags have written.
    view_lists: Mapping[Any, frozenset[int]] = {}
    tag_link_ids = frozenset[int]()
    # The HTML of each list with seeds, by the marker that its tag wrote.
    deferred_lists: Mapping[str, str] = {}
    # This request's conversions, if it may lack the visit's cookie.
    unlinked_conversions: Sequence[log.Event] = ()

    def __init__(self, request: HttpRequest) -> None:
        self.request = request
        self.cookie_values = cookies.pop_cookies(request)
        self.is_crawler = "recommender.stranger" in request.META
        # Wagtail renders a draft through the middleware, with a request for the live path.
        self.is_preview: bool = getattr(request, "is_dummy", False)
        self.is_navigation = request_filters.is_navigation(request.META)
        self.remaining_timeout = DATABASE_TIMEOUT
        # The lists of this response, by `cookies.compute_list_key`.
        self.shown_lists: dict[int, log.ShownList] = {}
        vars(request)["recommender_visitor"] = self

    @classmethod
    def from_request(cls, request: HttpRequest) -> Visitor:
        return getattr(request, "recommender_visitor", None) or cls(compat.unwrap_request(request))

    def detach(self) -> None:
        """Break the reference cycle with the request, which saves the garbage collector's time."""
        vars(self.request).pop("recommender_visitor", None)

    @cached_property
    def path(self) -> str | None:
        return normalize_request_path(self.request.path, self.request.META.get("QUERY_STRING", ""))

    @cached_property
    def host(self) -> str | None:
        return get_request_host(self.request)

    @property
    def is_on_recordable_page(self) -> bool:
        return self.path is not None and is_recordable(self.path)

    @property
    def is_skipped_staff(self) -> bool:
        return get_config().SKIP_STAFF and getattr(compat.get_loaded_user(self.request), "is_staff", False)

    @cached_property
    def has_consented(self) -> bool:
        if (consent_hook := get_config().CONSENT) is None:
            return True
        try:
            return bool(consent_hook(self.request))
        except Exception as error:
            record_error("error", error)
            return False

    @cached_property
    def is_trackable(self) -> bool:
        """Whether this is a person who may be given a cookie and recorded."""
        meta = self.request.META
        return (
            not request_filters.is_bot(meta.get("HTTP_USER_AGENT", ""))
            and not request_filters.has_opted_out(meta)
            and self.host is not None
            and self.has_consented
        )

    @cached_property
    def state(self) -> VisitState:
        """The visit before this request."""
        config = get_config()
        if not config.USE_COOKIES:
            # Every request carries its visit's id, as if it had a cookie.
            return VisitState(compute_visitor_key(self.request.META, time.time()))
        state = self._decode_visit()
        if config.HISTORY_RETENTION_DAYS:
            names = cookies.ENDPOINT_HISTORY_NAME, cookies.HISTORY_NAME
            state.read_times = decode_read_times(filter(None, map(self.cookie_values.get, names)))
        return state

    def _decode_visit(self) -> VisitState:
        for name in cookies.ENDPOINT_NAME, cookies.NAME:
            if name in self.cookie_values and (state := VisitState.decode(self.cookie_values[name])):
                if time.time() > state.last_event_time + get_config().VISIT_TIMEOUT:
                    state.history = []
                return state
        return VisitState(is_new=True)

    @property
    def has_cookie(self) -> bool:
        return not self.state.is_new

    @property
    def is_held_out(self) -> bool:
        return int(self.state.visit_id[:8], 16) < get_config().HOLDOUT * 2**32

    @property
    def navigation_type(self) -> NavigationType:
        return request_filters.get_navigation_type(self.request.META)

    @cached_property
    def navigation(self) -> Navigation:
        return self.classify_request(self.request.META.get("HTTP_REFERER", ""), self.navigation_type)

    def classify_request(self, referrer_url: str, navigation_type: NavigationType) -> Navigation:
        path, referrer = cookies.compute_checksum(self.path or ""), parse_referrer(referrer_url, self.host)
        classify = classify_navigation if get_config().USE_COOKIES else classify_without_cookie
        return classify(self.state, path, referrer, navigation_type)

    def record_view(
        self, page_id: int, snapshot_checksum: int, flags: str, *, is_fragment: bool = False
    ) -> None:
        """Add this page view and its `shown_lists` to `state` and to the live log."""
        if self.is_skipped_staff:
            self.record_event(log.DROP)
            return
        state, navigation, now = self.state, self.navigation, time.time()
        old_view = navigation.view
        view = PageView(old_view.path, old_view.referrer, snapshot_checksum, old_view.lists.copy())
        for key, shown in self.shown_lists.items():
            view.lists[key] = [] if log.TRAIL in shown.reasons else shown.page_ids
        navigation.update_state(state, page_id, view)
        if page_id and get_config().HISTORY_RETENTION_DAYS:
            state.read_times.pop(page_id, None)
            state.read_times[page_id] = int(now)
        if navigation.reloaded_index is not None:
            flags += log.RELOAD
            # An unchanged reload is logged only to keep the visit alive, so auto-refresh cannot fill the log.
            interval = min(RELOAD_LOG_INTERVAL, get_config().VISIT_TIMEOUT / 10)
            if view.lists == old_view.lists and now < state.last_event_time + interval:
                return
        state.last_event_time = int(now)
        if self.is_reported:
            flags += log.REPORTED
            state.is_confirmed = True
        if has_credentials(self.request.META):
            flags += log.CREDENTIALS
        self.record_event(
            log.VIEW,
            path="" if is_fragment else self.path,
            flags=flags,
            lists=list(self.shown_lists.values()),
            missed_path=navigation.missed_path,
            client_key="" if navigation.history else compute_client_key(self.request.META, now),
        )

    def add_unlinked_conversion(self, event: log.Event) -> None:
        self.unlinked_conversions = [*self.unlinked_conversions, event]

    def record_event(self, kind: str, *, visit_id: str = "", age: float = 0, **fields: Any) -> None:
        """Append an event that happened `age` seconds ago to this visit's log, or to that of `visit_id`."""
        event = log.Event(
            time.time() - age, get_config().VISIT_TIMEOUT, kind, qualify_host(self.host or ""), **fields
        )
        event_buffer.add((visit_id or self.state.visit_id, event))
