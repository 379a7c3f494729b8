"""Reports that preview many pages read their rows in bulk."""

import pytest

from bench import simulate
from recommender.models.overrides import Pin
from recommender.models.pages import Page
from recommender.models.rendered_lists import RenderedLists
from recommender.models.state import State, state_changed
from recommender.pipeline import scheduler
from recommender.serving import service
from recommender.serving.preview import load_previews
from tests.dashboard.conftest import DASHBOARD_URL

PAGE_COUNT = 300
MAX_QUERY_COUNT = 70
QUERIES = [
    '[{"size": 2}, {"size": 3, "is_trail": true}]',
    '[{"size": 3}, {"size": 2, "strategy": "similar"}]',
    '[{"size": 3, "exclude": ["*1*"]}]',
]


@pytest.fixture
def page_ids(db, configure):
    configure(TRUSTED=[".*"])
    simulate.store_visits(simulate.generate_visits(2000, PAGE_COUNT), 1)
    ids = list(Page.objects.order_by("-visits", "id").values_list("id", flat=True))
    RenderedLists.objects.store_queries({page_id: QUERIES[page_id % len(QUERIES)] for page_id in ids})
    for digit in range(4):
        Pin.objects.create(pattern=f"*{digit}*" if digit else "*", target=simulate.format_path(20 + digit))
    State.invalidate_caches()
    scheduler.run_mining()
    return ids


def test_query_count_is_below_the_previewed_page_count(page_ids, admin_client, django_assert_max_num_queries):
    pin_id = Pin.objects.get(pattern="*").pk
    for route, expected_text in (
        ("steering/", "100 most visited"),
        (f"steering/pins/{pin_id}/?csv=placements", "Showing at position 1"),
        (f"pages/{page_ids[0]}/", "200 most related"),
    ):
        state_changed.send(None)
        with django_assert_max_num_queries(MAX_QUERY_COUNT):
            assert expected_text in admin_client.get(DASHBOARD_URL + route).text


def test_prefetched_previews_equal_served_lists(page_ids):
    previews = load_previews(page_ids).values()
    previewed_lists = [preview.default_links for preview in previews]
    # Discards the lists that the previews have cached.
    state_changed.send(None)
    for preview, lists in zip(previews, previewed_lists, strict=True):
        context = service.create_history_context(preview.site, [preview.path], ())
        assert lists == [service.get_links(context, query) for query in preview.queries]
        assert lists[0]
