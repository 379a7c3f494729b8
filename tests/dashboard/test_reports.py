"""What the reports say about the site in conftest.py."""

import re
import time

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from recommender import recommend_for
from recommender.analytics.aggregation import aggregate_visits
from recommender.capture.finished import FinishedVisit, Step
from recommender.dashboard import charts, trail_graph
from recommender.dashboard.views import link_audit
from recommender.models.pages import Page, Status
from recommender.models.runs import Run, TaskLease, Trail
from recommender.pipeline import leases, scheduler
from tests.dashboard.conftest import (
    APP_INDEX_URL,
    DASHBOARD_URL,
    TAB_URLS,
    download_csv,
    fetch_all_text,
    list_report_urls,
)
from tests.dashboard.site import FORMULA, SCRIPT
from tests.pipeline.site import add_visits


def test_the_overview_counts_one_page_visits_and_shows_a_failed_run(page_ids, admin_client):
    assert download_csv(admin_client, DASHBOARD_URL, "visits")[1][1:] == ["145", "15"]
    Run.objects.create(started=timezone.now(), finished=timezone.now(), error="MemoryError: <no room>")
    assert "Failed: MemoryError: &lt;no room&gt;" in admin_client.get(f"{DASHBOARD_URL}diagnostics/").text


def test_page_report_lists_transitions_rules_and_transitive_pages(page_ids, admin_client):
    url = f"{DASHBOARD_URL}pages/{page_ids['a']}/"
    assert download_csv(admin_client, url, "before")[2] == ["Eddies", "/e/", "20", str(20 / 145)]
    assert download_csv(admin_client, url, "after")[1:] == [["Buoys", "/b/", "145", "1.0"]]
    rules = {row[1]: row[2:] for row in download_csv(admin_client, url, "rules")[1:]}
    assert float(rules["/c/"][0]) == 90 / 145
    assert rules["/c/"][3] == "2"
    assert set(rules["/c/"][5].split()) == {"/b/", "/d/"}


def test_search_accepts_words_accents_and_urls(page_ids, admin_client):
    for search_text in "society CAFÉ", "café", "http://localhost/caf%C3%A9/?utm=1", "/café/":
        rows = admin_client.get(
            f"{DASHBOARD_URL}pages/", {"q": search_text, "csv": "pages"}
        ).text.splitlines()[1:]
        assert [line.split(",")[0] for line in rows] == ["Café society"], search_text
    assert download_csv(admin_client, f"{DASHBOARD_URL}pages/?q=/", "pages")[1][1] == "/"


def test_trails_are_filtered(page_ids, admin_client):
    def get_trails(query):
        return {
            row[1].replace("/", "")
            for row in download_csv(admin_client, f"{DASHBOARD_URL}trails/?{query}", "trails")[1:]
        }

    assert get_trails("links=3") == {"a b c d", "e a b c", "e a b c d"}
    assert get_trails("through=eddies&links=3") == {"e a b c", "e a b c d"}
    assert get_trails("links=1&support=1.5&confidence=100") == {"a b"}
    assert get_trails("through=nothing") == get_trails("links=x") == set()


def test_overlapping_trails_merge_into_one_graph():
    pages = [" 2 3 4 ", " 1 2 3 ", " 2 3 5 ", " 8 9 "]
    graphs = trail_graph.merge_trails([Trail(pages=page_ids, expected_count=1) for page_ids in pages])
    assert [[[page for _, page in column] for column in graph.columns] for graph in graphs] == [
        [[1], [2], [3], [4, 5]],
        [[8], [9]],
    ]


@pytest.mark.parametrize("batch_size", [2, link_audit.BATCH_SIZE])
def test_the_audit_finds_missing_links_ignored_links_and_dead_ends(
    page_ids, admin_client, monkeypatch, batch_size
):
    monkeypatch.setattr(link_audit, "BATCH_SIZE", batch_size)
    missing, ignored, dead_ends = (
        download_csv(admin_client, f"{DASHBOARD_URL}audit/", key)[1:]
        for key in ("missing", "ignored", "ends")
    )
    pairs = {frozenset((row[1], row[3])) for row in missing}
    assert {"/a/", "/c/"} in pairs
    assert {"/a/", "/b/"} not in pairs
    # The link on /café/ is omitted, since that page has no views.
    assert ignored == [["Anchors", "/a/", "Eddies", "/e/", "145"]]
    assert [row[1:3] for row in dead_ends] == [["/d/", "No links in its content"]]
    assert ("Quieter pages" in admin_client.get(f"{DASHBOARD_URL}audit/").text) == (batch_size == 2)


def test_clicks_by_position_reason_and_page(page_ids, admin_client):
    url = f"{DASHBOARD_URL}proof/"
    assert download_csv(admin_client, url, "positions")[1:] == [
        ["1", "20", "5", "0.25"],
        ["2", "20", "0", "0.0"],
    ]
    assert download_csv(admin_client, url, "reasons")[1] == ["Often viewed next", "20", "5", "0.25"]
    assert download_csv(admin_client, url, "sources")[1:] == [["Anchors", "/a/", "40", "5", "0.125"]]
    assert "Too early to tell" in admin_client.get(url).text


def test_preview_matches_api_and_is_read_only(page_ids, admin_client):
    first = [link.url for link in recommend_for(["/e/"], 3)]
    with CaptureQueriesContext(connection) as queries:
        response = admin_client.get(f"{DASHBOARD_URL}try/?visit={page_ids['e']}-{page_ids['a']}")
    assert [entry["link"] for entry in response.context["lists"][0][2]] == recommend_for(
        ["/e/", "/a/"], 3, shown=[first]
    )
    assert all(query["sql"].lstrip().startswith("SELECT") for query in queries)


def test_titles_are_escaped_in_html_and_csv(page_ids, admin_client):
    text = fetch_all_text(admin_client, list_report_urls(page_ids))
    pages = "".join(admin_client.get(url).text for url in list_report_urls(page_ids))
    assert SCRIPT not in pages
    assert "&lt;script&gt;" in pages
    assert f"'{FORMULA}" in text
    assert not re.search(r'(^|,)"?=', text, re.MULTILINE)


def test_invalid_query_parameters_cause_no_server_error(page_ids, admin_client):
    names = ["q", "status", "visit", "pages", "start", "through", "links", "support", "rules", "days", "runs"]
    for value in "\0", "-1", "9" * 30, "999999999", "²", "http://[":
        for url in list_report_urls(page_ids)[:8]:
            assert admin_client.get(url, dict.fromkeys(names, value)).status_code == 200
    assert admin_client.get(f"{DASHBOARD_URL}pages/{'9' * 30}/").status_code == 404
    assert admin_client.get(f"{DASHBOARD_URL}proof/?csv=other").status_code == 404
    assert admin_client.get(f"{APP_INDEX_URL}block/?pattern=%00").status_code == 400
    assert 'value="/b/"' in admin_client.get(f"{APP_INDEX_URL}pin/add/?starts=soon&target=/b/").text


def test_numbers_follow_the_language_but_geometry_and_urls_do_not(page_ids, admin_client, settings):
    Page.objects.create(id=1234567, path="/big/", status=Status.PUBLIC)
    settings.LANGUAGE_CODE, settings.USE_THOUSAND_SEPARATOR = "de", True
    pages = "".join(admin_client.get(url).text for url in list_report_urls(page_ids))
    assert "12,5%" in pages
    assert "/1234567/" in pages
    assert not re.search(r' (x|y|x1|x2|cx|d|width|height|href|viewBox)="[^"]*\d,\d', pages)


def test_query_count_is_independent_of_page_count(page_ids, admin_client):
    def count_queries(page_count):
        add_visits([["a", "b", f"p{index}", "c"] for index in range(page_count)] * 3)
        scheduler.run_mining()
        for url in list_report_urls(page_ids):
            admin_client.get(url)
            with CaptureQueriesContext(connection) as queries:
                admin_client.get(url)
            yield len(queries)

    small, large = list(count_queries(10)), list(count_queries(60))
    assert max(after - before for before, after in zip(small, large, strict=True)) <= 4


def test_chart_omits_empty_days_in_a_long_range():
    chart = charts.build_daily_chart({100: [4], 101: [2], 9000: [3]}, ["Visits"])
    assert (chart["width"], chart["levels"]) == ("25.333%", ["4", "2", "0"])
    assert [column["parts"][0]["height"] for column in chart["columns"]] == ["100.00%", "50.00%", "75.00%"]


def test_the_overview_of_an_unmigrated_site_names_the_fix(admin_client):
    with connection.cursor() as cursor:
        cursor.execute("DROP TABLE recommender_run" + " CASCADE" * (connection.vendor == "postgresql"))
    for url in TAB_URLS:
        assert "<code>python manage.py migrate</code>" in admin_client.get(url, follow=True).text


def test_trail_links_count_by_reason_but_not_by_position(page_ids, admin_client):
    # This page has its trail above its list, and both contain c.
    shown = [(page_ids["c"], 0, "trail"), (page_ids["e"], 1, "trail"), (page_ids["c"], 0, "next")]
    aggregate_visits(
        [
            FinishedVisit(
                "", [Step(time.time(), "/b/", shown=shown, clicked={page_ids["e"]}, page=page_ids["b"])]
            )
        ]
    )
    url = f"{DASHBOARD_URL}proof/"
    assert [row[:3] for row in download_csv(admin_client, url, "positions")[1:]] == [
        ["1", "21", "5"],
        ["2", "20", "0"],
    ]
    assert download_csv(admin_client, url, "reasons")[-1] == ["On a well-worn trail", "1", "1", "1.0"]
    assert download_csv(admin_client, url, "days")[1][1:3] == ["42", "6"]


def test_holdout_csv_and_ended_experiment(page_ids, admin_client, configure):
    group_rows = download_csv(admin_client, f"{DASHBOARD_URL}proof/", "holdout")[1:]
    assert [row[:2] for row in group_rows] == [["Your usual links", "79"], ["No links", "81"]]
    configure(HOLDOUT=0)
    assert "It ended too early to tell" in admin_client.get(f"{DASHBOARD_URL}proof/").text


def test_diagnostics_has_one_count_of_rules(page_ids, admin_client, configure):
    configure(RULES_PER_PAGE=1)
    scheduler.run_mining()
    assert "found 5 rules" in (page := admin_client.get(url := f"{DASHBOARD_URL}diagnostics/")).text
    assert page.context["tiles"][-1][:2] == ("Rules", "5")
    assert download_csv(admin_client, url, "runs")[1][3] == "5"


def test_progress_reflects_the_worker_state(admin_client):
    def get_progress_text():
        return admin_client.get(f"{DASHBOARD_URL}progress/").json()["running"]["text"]

    TaskLease.objects.create(name="mine", requested=time.time())
    assert get_progress_text() == "Waiting for a worker"
    with leases.acquire_lease("check"):
        assert get_progress_text() == "Collecting visits and crawling pages"
    with leases.acquire_lease("mine"):
        assert get_progress_text() == "Looking for changes"


def test_offset_past_the_last_row_shows_the_first_page(page_ids, admin_client):
    assert "Buoys" in admin_client.get(f"{DASHBOARD_URL}pages/?pages=500").text
    assert "No links in its content" in admin_client.get(f"{DASHBOARD_URL}audit/?start=500").text
