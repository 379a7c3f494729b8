"""Pages that lists show are crawled again early, in case they became private without a signal."""

from django.core.management import call_command
from django.template import engines

from recommender.analytics.aggregation import aggregate_visits
from recommender.capture.finished import FinishedVisit, Step
from recommender.catalogue.crawler import recorder, site_crawler
from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.pipeline import scheduler
from recommender.time_units import WEEK
from tests.browsers import create_browser_client
from tests.catalogue.conftest import (
    add_articles,
    build_html,
    get_page,
    get_recommendable_paths,
    get_requested_paths,
    make_status_view,
)


def test_shown_page_that_became_private_is_hidden_when_the_visit_ends(site, advance_clock, monkeypatch):
    monkeypatch.setattr(recorder, "compute_recrawl_interval", lambda page_count: WEEK)
    paths = add_articles(site, 4)
    template = engines["django"].from_string("{% load recommender %}{% recommendations count=1 %}")
    site["/articles/0/"] = lambda request: build_html("First", body=template.render({}, request))
    call_command("recommender_mine", verbosity=0)
    html = create_browser_client().get("/articles/0/").text
    (shown_path,) = (path for path in paths if f'href="{path}"' in html)
    site[shown_path] = make_status_view(404)
    request_count = len(get_requested_paths())
    advance_clock(1860)
    assert scheduler.run_collection() == []
    assert get_recommendable_paths() == paths - {shown_path}
    assert paths.intersection(get_requested_paths()[request_count:]) == {"/", shown_path}


def test_recheck_prefers_most_shown_pages_and_has_a_5_minute_interval(site, advance_clock, monkeypatch):
    def show_articles(*numbers):
        steps = [Step(0, "/", shown=[(get_page(f"/articles/{n}/").pk, 0, "next")]) for n in numbers]
        aggregate_visits([FinishedVisit("", steps)])

    def list_rechecked_paths(seconds):
        request_count = len(get_requested_paths())
        advance_clock(seconds)
        run_crawl_cycle()
        return [path for path in get_requested_paths()[request_count:] if "articles" in path]

    monkeypatch.setattr(site_crawler, "MAX_RECHECKS", 1)
    add_articles(site, 4)
    run_crawl_cycle()
    show_articles(1, 2, 2)
    assert list_rechecked_paths(301) == ["/articles/2/"]
    show_articles(2, 2)
    assert list_rechecked_paths(60) == ["/articles/1/"]
    assert list_rechecked_paths(60) == []
    assert list_rechecked_paths(181) == ["/articles/2/"]
    assert list_rechecked_paths(200) == []
