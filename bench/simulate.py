"""Simulated sites: a few hubs that everyone passes through, topics, and a long tail."""

import time

import numpy as np

from recommender.mining.visits import Visits
from recommender.time_units import DAY

LINKS_PER_PAGE = 20
PAGES_PER_TOPIC = 250


def generate_visits(visit_count: int, pages: int, seed: int = 0) -> Visits:
    """Random walks of five views on average. Page 0 is the most popular; `seed` picks walks, not the site."""
    site_rng, rng = np.random.default_rng(pages), np.random.default_rng(seed)

    def sample_zipf(
        generator: np.random.Generator, size: int | tuple[int, int], value_count: int
    ) -> np.ndarray:
        weights = np.cumsum((np.arange(value_count) + 3.0) ** -0.9)
        return np.searchsorted(weights, generator.random(size) * weights[-1]).astype(np.int32)

    # Most links stay within the page's topic, and the rest lead to the site's hubs.
    topic_count = max(pages // PAGES_PER_TOPIC, 1)
    in_topic = (
        sample_zipf(site_rng, (pages, LINKS_PER_PAGE), pages // topic_count) * topic_count
        + np.arange(pages)[:, None] % topic_count
    )
    links = np.where(
        site_rng.random((pages, LINKS_PER_PAGE)) < 0.8,
        in_topic,
        sample_zipf(site_rng, (pages, LINKS_PER_PAGE), pages),
    )

    lengths = 1 + np.minimum(rng.geometric(1 / 4, visit_count), 200)
    starts = np.concatenate([[0], np.cumsum(lengths)])
    views = np.empty(starts[-1], np.int32)
    active_visits, current = np.arange(visit_count), sample_zipf(rng, visit_count, pages)
    for step in range(lengths.max(initial=0)):
        is_active = lengths[active_visits] > step
        active_visits, current = active_visits[is_active], current[is_active]
        views[starts[active_visits] + step] = current
        followed = links[current, sample_zipf(rng, len(current), LINKS_PER_PAGE)]
        following = np.where(rng.random(len(current)) < 0.9, followed, sample_zipf(rng, len(current), pages))
        current = np.where(following == current, (following + 1) % pages, following)
    return Visits(views, starts, np.zeros(len(views), np.bool_), pages)


def format_path(page: int) -> str:
    return f"/page/{page}/"


def store_visits(simulated: Visits, days: int = 90) -> None:
    """Add the visits, evenly over the last `days` days, and their pages, which TRUSTED must cover."""
    from recommender import database
    from recommender.catalogue.pages import get_or_create_page_ids
    from recommender.models.visits import Visit

    paths = list(map(format_path, range(simulated.page_count)))
    ids_by_path = get_or_create_page_ids("", paths)
    packed = np.array([ids_by_path[each] for each in paths], "<i4")[simulated.pages].tobytes()
    now = int(time.time())
    times = np.linspace(now - now % DAY - (days - 1) * DAY, now, len(simulated)).astype(int).tolist()
    offsets = (4 * simulated.starts).tolist()
    rows = (
        (started // DAY, started, packed[start:end], bytes(end - start), b"", False)
        for started, start, end in zip(times, offsets, offsets[1:], strict=False)
    )
    database.insert_rows(Visit, ("day", "started", "pages", "seconds", "from_recommendation", "live"), rows)
    with database.get_connection().cursor() as cursor:
        cursor.execute("ANALYZE")
