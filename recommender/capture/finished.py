"""Finished visits, and their conversion to stored rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from recommender import database
from recommender.catalogue.credentials import record_page_views
from recommender.catalogue.pages import get_or_create_page_ids
from recommender.models.visits import Visit
from recommender.time_units import DAY

COLUMNS = ("site", "day", "started", "pages", "seconds", "from_recommendation", "live")


@dataclass(slots=True)
class Step:
    """One page view of a visit, including its reloads."""

    time: float
    # Empty for a gap: a page view that only the next page's referrer reveals.
    path: str
    # True if only the script reported this page, so it may not exist.
    reported: bool = False
    # The links shown, as (page id, position from 0, reason).
    shown: list[tuple[int, int, str]] = field(default_factory=list)
    # The page ids of the shown links that were clicked.
    clicked: set[int] = field(default_factory=set)
    from_recommendation: bool = False
    # The page id, set by `store_visits`; 0 for a path that the catalogue does not accept.
    page: int = 0
    has_credentials: bool = False
    # True if this client has already added its daily share to the page's traffic.
    is_repeat: bool = False
    # The label of the first list that showed each page id.
    list_labels: dict[int, str] = field(default_factory=dict)

    def get_list_label(self, page_id: int) -> str:
        return self.list_labels.get(page_id, "next")


class Conversion(NamedTuple):
    time: float
    name: str
    # The paths of its items.
    paths: Sequence[str] = ()
    value: float = 0.0
    currency: str = ""


@dataclass(slots=True)
class FinishedVisit:
    site: str
    steps: list[Step]
    # None if no experiment is running.
    held_out: bool | None = None
    client_key: str = ""
    # A conversion outside any visit comes as a visit with no steps.
    conversions: Sequence[Conversion] = ()

    @property
    def day(self) -> int:
        return int(self.steps[0].time) // DAY


def has_two_pages(pages: Sequence[object]) -> bool:
    return len(set(pages)) >= 2


def store_visits(visits: Sequence[FinishedVisit]) -> int:
    """Set each step's page id, store the visits with two or more distinct pages, and return their count."""
    served_paths, all_paths = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    stored_visits = [visit for visit in visits if has_two_pages([step.path for step in visit.steps])]
    for visit in visits:
        all_paths[visit.site].update(step.path for step in visit.steps if step.path)
    for visit in stored_visits:
        served_paths[visit.site].update(step.path for step in visit.steps if not step.reported)
    page_ids = {
        site: get_or_create_page_ids(site, served_paths[site], paths) for site, paths in all_paths.items()
    }
    for visit in visits:
        for step in visit.steps:
            step.page = page_ids[visit.site].get(step.path, 0)
    for site in page_ids:
        steps = (step for visit in visits if visit.site == site for step in visit.steps)
        record_page_views(site, {(step.page, step.has_credentials) for step in steps if step.path})
    database.insert_rows(Visit, COLUMNS, map(_build_row, stored_visits))
    return len(stored_visits)


def _build_row(visit: FinishedVisit) -> tuple[object, ...]:
    start_time = int(visit.steps[0].time)
    return (
        visit.site,
        start_time // DAY,
        start_time,
        database.pack_integers(step.page for step in visit.steps),
        database.pack_integers(int(step.time) - start_time for step in visit.steps),
        database.pack_integers(index for index, step in enumerate(visit.steps) if step.from_recommendation),
        True,
    )
