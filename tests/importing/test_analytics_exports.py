# ruff: noqa: E501
import json

import pytest
from django.core.management import CommandError

from tests.importing.conftest import BROWSER, NOON, get_timed_visits, get_visits

# (user, seconds after NOON, is a page view, path)
EVENTS = [
    ("u1", 0, True, "/a/"),
    ("u2", 10, True, "/c/"),
    ("u2", 30, True, "/d/"),
    ("u1", 20, True, "/b/"),
    ("u1", 25, False, "/a/"),
]
EXPECTED = [[(0, "/a/"), (20, "/b/")], [(10, "/c/"), (30, "/d/")]]


@pytest.fixture(autouse=True)
def _site(configure, run_import, settings):
    configure(SITE_URL="https://example.com")
    settings.TIME_ZONE = "Asia/Tokyo"


def render_rows(template, view_name="page_view"):
    return "".join(
        template.format(
            user=user,
            unix=NOON + second,
            utc=f"2024-03-05 12:00:{second:02}",
            event=view_name if is_view else "scroll",
            url=f"https://example.com{path}",
        )
        + "\n"
        for user, second, is_view, path in EVENTS
    )


SNOWPLOW = {3: "{utc}", 5: "{event}", 29: "{url}", 123: "s-{user}", 124: "{utc}.000"}
GA4_PARAMETERS = [
    {"key": "ga_session_id", "value": {"string_value": None, "int_value": "7"}},
    {"key": "page_location", "value": {"string_value": "<url>"}},
]
GA4_JSON = json.dumps(
    {
        "event_timestamp": "<unix>000000",
        "event_name": "<event>",
        "user_pseudo_id": "<user>",
        "event_params": GA4_PARAMETERS,
    }
)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(
            "event_date,event_timestamp,event_name,user_pseudo_id,ga_session_id,page_location\n"
            + render_rows("20240305,{unix}000000,{event},{user},7,{url}"),
            id="ga4",
        ),
        pytest.param(
            render_rows(GA4_JSON.replace("{", "{{").replace("}", "}}").replace("<", "{").replace(">", "}")),
            id="ga4 json",
        ),
        pytest.param(
            "event,timestamp,distinct_id,properties.$session_id,properties.$current_url\n"
            + render_rows("{event},{utc}+00:00,{unix},s-{user},{url}", "$pageview"),
            id="posthog",
        ),
        pytest.param(
            render_rows(
                '{{"event": "{event}", "timestamp": "{utc}Z", "properties": {{"$session_id": "{user}", "$current_url": "{url}"}}}}',
                "$pageview",
            ),
            id="posthog json",
        ),
        pytest.param(
            "collector_tstamp,event,page_url,domain_sessionid,derived_tstamp\n"
            + render_rows("2024-03-06 00:00:00,{event},{url},{user},{utc}"),
            id="snowplow",
        ),
        pytest.param(
            render_rows("\t".join(SNOWPLOW.get(index, "") for index in range(131))),
            id="snowplow without a header",
        ),
        pytest.param(
            "user_id,session_id,event,url,time\n" + render_rows("{user},1,{event},{url},{unix}"),
            id="session counter",
        ),
        pytest.param(
            "user_id,event,url,time\n" + render_rows("{user},{event},{url},{unix}"), id="no session"
        ),
    ],
)
def test_exports_give_the_same_visits(run_import, content):
    assert "1 skipped: an event other than a page view" in run_import(content)
    assert get_timed_visits() == EXPECTED


@pytest.mark.parametrize("heading", ["{0} (actionDetails {1})", "ACTION_DETAILS_{1}_{0}"])
def test_matomo_row_holds_many_actions(run_import, heading):
    columns = [heading.format(name, index) for index in range(11) for name in ("type", "url", "timestamp")]
    run_import(
        f"idVisit,serverTimestamp,{','.join(columns)},serverDate\n"
        f"1,{NOON + 99},action,/a/,{NOON},download,/x.pdf,{NOON + 5},{',,,' * 8}action,/b/,{NOON + 20},2024-03-05\n"
        f"2,{NOON + 99},action,/c/,{NOON + 10},search,,{NOON + 15},action,/d/,{NOON + 30},{',,,' * 8}2024-03-05\n"
    )
    assert get_timed_visits() == EXPECTED


def test_json_key_that_is_empty_in_the_first_block_is_read(run_import, configure, monkeypatch):
    configure(QUERY_PARAMETERS=["id"])
    monkeypatch.setattr("recommender.importing.readers._BLOCK_SIZE", 1)
    rows = [{"visit": 1, "time": NOON, "path": "/a", "url_query": query} for query in (None, "id=2")]
    run_import("\n".join(map(json.dumps, rows)))
    assert get_timed_visits() == [[(0, "/a"), (0, "/a?id=2")]]


def test_login_does_not_split_a_visit(run_import):
    run_import(f"session_id,user_id,time,path\n1,,{NOON},/a/\n1,42,{NOON + 9},/b/\n")
    assert get_visits() == ["ab"]


def test_table_of_requests_is_read_as_a_log(run_import):
    rows = [
        f'192.0.2.1,{NOON + n},{path},{status},"{BROWSER}"\n'
        for n, (path, status) in enumerate([("/a/", 200), ("/x/", 404), ("/x.css", 200), ("/b/", 200)])
    ]
    run_import("ip,time,url,status,user_agent\n" + "".join(rows))
    assert get_visits() == ["ab"]


def test_columns_are_mapped_by_option(run_import):
    content = (
        "Sitzung;Seite;Zeit;event;page\n" + render_rows("{user};{url};{unix};click;Title").rpartition("u1")[0]
    )
    run_import(content, column=["visit=Sitzung", "path=seite", "time=Zeit", "event="])
    assert get_timed_visits() == EXPECTED


@pytest.mark.parametrize(
    "times", [("2024-03-05 21:00:20", "2024-03-05 21:00:00"), ("21:00:20", "9:00:00 PM"), (NOON + 20, NOON)]
)
def test_time_beside_a_date_is_found_under_any_heading(run_import, times):
    run_import("session,date,uhrzeit,path\n1,2024-03-05,{},/b/\n1,2024-03-05,{},/a/\n".format(*times))
    assert get_timed_visits() == EXPECTED[:1]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (
            "date,hostname,page,visits,visitors,pageviews\n2024-03-05,example.com,/a/,1,2,5\n",
            [],
            "totals, which holds no visits",
        ),
        ("# Pages\n\nPage path and screen class,Views,Active users\n/a/,5,2\n", [], "line 3 .*totals"),
        (
            "visit,date,time,path\n1,2024-03-05,12h00,/a/\n1,2024-03-05,12h01,/b/\n",
            [],
            "line 2: '12h00' is not a date",
        ),
        ("visit,date,time,path\n1,2024-03-05,,/a/\n1,2024-03-05,,/b/\n", [], "line 2: '' is not a date"),
        (
            "visit,start,end,path\n1,2024-03-05 12:00,2024-03-05 12:01,/a/\n",
            [],
            "'start', 'end' all hold times.*--column time=",
        ),
        ("visit,event,path\n1,hit,/a/\n1,hit,/b/\n", [], "such as 'hit'.*--column event="),
        ("Sitzung,path\n1,/a/\n", [], r"(?s)'Sitzung,path'.*--column visit=NAME"),
        ("visit,path\n1,/a/\n", ["time=Zeit"], "--column names 'Zeit'"),
        ("visit,path\n1,/a/\n", ["colour=red"], "FIELD=NAME.*Fields: visit"),
    ],
)
def test_refusal_names_the_cause(run_import, content, columns, message):
    with pytest.raises(CommandError, match=message):
        run_import(content, column=columns)
