"""Relates a page view to the visit so far: a new step, a return by Back, or a reload."""

from collections.abc import Sequence
from typing import Literal

from django.conf import settings
from msgspec import Struct

from recommender.capture.cookies import PageView, VisitState, compute_checksum
from recommender.url_normalization import normalize_host, normalize_path

type NavigationType = Literal["navigate", "reload", "back_forward", "fragment"]

_ROOT = compute_checksum("/")


class Referrer(Struct):
    checksum: int = 0
    # Empty unless the referrer is on this site.
    path: str = ""


def parse_referrer(url: str, host: str | None) -> Referrer:
    # Under these policies every referrer is the home page.
    if not url or settings.SECURE_REFERRER_POLICY in ("origin", "strict-origin"):
        return Referrer()
    # A browser sends an absolute URL with no credentials or fragment, so `urlsplit`'s cost is needless.
    authority, _, target = url.partition("://")[2].partition("/")
    if normalize_host(authority[:260]) != host:
        return Referrer(compute_checksum(authority))
    path = normalize_path(f"/{target}") or "?"
    return Referrer(compute_checksum(path), path)


class Navigation(Struct):
    # The page view, with the lists that it showed before if it is a reload or a return.
    view: PageView
    # The page ids of the earlier steps, oldest first.
    history: list[int]
    # The views whose lists are damped, starting with the page that the visitor came from.
    earlier_views: list[PageView]
    # For a reload, which adds no step: the index of its view in `VisitState.views`.
    reloaded_index: int | None = None
    # The checksum of a referrer that the visit lacks, because its page view never reached the server.
    missed_path: int = 0
    # Without cookies, the history is only this: the path of a referrer on the same site.
    previous_path: str = ""

    def update_state(self, state: VisitState, page_id: int, view: PageView) -> None:
        if self.reloaded_index is not None:
            state.views[self.reloaded_index] = view
            return
        if self.missed_path:
            state.views.append(PageView(self.missed_path, 0))
        state.views.append(view)
        state.history = [*self.history, page_id]


def classify_navigation(
    state: VisitState, path: int, referrer: Referrer, navigation_type: NavigationType
) -> Navigation:
    """Locate the page whose checksum is `path` in the visit. A fragment belongs to the last page."""
    history = state.history
    views = state.views[-len(history) :] if history else []
    if not views:
        return Navigation(PageView(path, referrer.checksum), [], [])
    paths = [view.path for view in views]
    if navigation_type == "fragment":
        path = paths[-1]
    if path in paths:
        index = -1 - paths[::-1].index(path)
        view = views[index]
        if navigation_type == "back_forward" and index != -1:
            return Navigation(view, history, views[::-1])
        # A reload repeats the original referrer. The header alone is unreliable: see `get_navigation_type`.
        is_repeated, is_from_last = referrer.checksum == view.referrer, referrer.checksum == paths[-1]
        if navigation_type == "reload":
            is_reload = is_repeated or not is_from_last
        else:
            is_reload = is_repeated and not is_from_last and view.referrer != 0
        if index == -1 or is_reload:
            earlier_views = _order_views(views[:index], view.referrer)
            return Navigation(view, history[:-1] if index == -1 else history, earlier_views, index)
    view = PageView(path, referrer.checksum)
    if navigation_type == "navigate" and referrer.checksum not in paths and _is_exact(referrer, views):
        missed_view = PageView(referrer.checksum, 0)
        return Navigation(view, [*history, 0], [missed_view, *views[::-1]], missed_path=referrer.checksum)
    return Navigation(view, history, _order_views(views, referrer.checksum))


def classify_without_cookie(
    state: VisitState, path: int, referrer: Referrer, navigation_type: NavigationType
) -> Navigation:
    """Only the log knows the visit, so it decides whether the referrer's page view was missed."""
    view = PageView(path, referrer.checksum)
    navigation = Navigation(view, [], [], previous_path=referrer.path)
    if navigation_type in ("reload", "fragment"):
        state.views, navigation.reloaded_index = [view], 0
    elif _is_exact(referrer, []):
        navigation.missed_path = referrer.checksum
    return navigation


def _order_views(views: list[PageView], referrer: int) -> list[PageView]:
    """Return `views` newest first, except that the referrer's view leads."""
    ordered = views[::-1]
    for index, view in enumerate(ordered):
        if view.path == referrer:
            ordered.insert(0, ordered.pop(index))
            break
    return ordered


def _is_exact(referrer: Referrer, views: Sequence[PageView]) -> bool:
    """A proxy or <meta> can cut referrers to the origin, so "/" counts only after an uncut one."""
    if referrer.checksum != _ROOT:
        return bool(referrer.path)
    return not {view.referrer for view in views}.isdisjoint({view.path for view in views} - {_ROOT})
