import time

import pytest
from django.core.management import CommandError

from recommender.models.visits import Visit
from tests.importing.conftest import get_timed_visits, get_visits

CLEAN = "visit,time,path\n1,2024-03-05T12:00:00Z,/a/\n1,2024-03-05T12:01:00Z,/b/\n"
EXPECTED = [[(0, "/a/"), (60, "/b/")]]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").strip(),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace("visit,time,path", ' Session ID ,"Timestamp (UTC)", Page URL'),
        "Page views, March\n,,\n\n" + CLEAN.replace("/a/\n", "/a/\n,,\n\n# a note\nvisit,time,path\n"),
        CLEAN.replace(",/", ",https://www.example.com/").replace("/b/", "/b/?utm_source=x#top"),
        CLEAN.replace(",/", ",example.com/"),
        CLEAN.replace(",/b/", ",/x/.././b/"),
        CLEAN.replace("time", "date,time").replace("T", ","),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("time", "timestamp_utc"),
        'url,note,session,time\n/b/,"two\nlines",1,1709640060\n/a/,,1,1709640000\n',
    ],
)
def test_files_as_people_save_them(run_import, configure, text):
    configure(SITE_URL="https://example.com")
    run_import(text)
    assert get_timed_visits() == EXPECTED


@pytest.mark.parametrize(
    "timestamp",
    [
        "2024-03-05 12:00",
        "2024-03-05 13:00:00+01",
        "2024-03-05 12:00:00 UTC",
        "2024-03-05 7:00:00.000 -0500",
        "2024/03/05 12:00:00",
        "20240305T120000Z",
        "5 March 2024 12:00",
        "05-Mar-24 12:00",
        "Mar 5, 2024, 12:00 PM",
        "March 5th, 2024 at 12:00 p.m.",
        "Tue, 05 Mar 2024 12:00:00 GMT",
        "Tue Mar 05 2024 13:00:00 GMT+0100 (Central European Time)",
        "05/Mar/2024:12:00:00 +0000",
        "1709640000.25",
        "1709640000000",
        "1,709,640,000",
        "45356.5",
        "202403051200",
        "20240305120000",
    ],
)
def test_timestamp_formats(run_import, timestamp):
    run_import(CLEAN.replace("2024-03-05T12:00:00Z", f'"{timestamp}"'))
    assert get_timed_visits() == EXPECTED


@pytest.mark.parametrize(
    "timestamp", ["12:00", "March 2024", "7", "2024-03-05 12:00 EST", "2024-02-30", "1.70964E+12", ""]
)
def test_an_incomplete_time_is_not_guessed(run_import, timestamp):
    assert "line 4" in run_import(f"{CLEAN}1,{timestamp},/c/\n")
    assert get_timed_visits() == EXPECTED


def test_date_order_is_inferred_or_given(run_import):
    text = "visit,time,path\n1,05/03/2024 12:00,/a/\n1,05/03/2024 12:01,/b/\n"
    with pytest.raises(CommandError, match=r"line 2: in '05/03/2024 12:00'.*--date-order"):
        run_import(text)
    run_import(text + "2,13/03/2024 12:00,/a/\n")
    assert get_timed_visits() == EXPECTED
    assert "already imported" in run_import(text.replace("05/03", "03/05"), date_order="mdy")
    assert "already imported" in run_import(text.replace("05/03", "3/5") + "2,3/13/24 1:00 AM,/a/\n")


def test_a_utc_heading_gives_the_zone(run_import, settings):
    settings.TIME_ZONE = "Europe/Paris"
    run_import(CLEAN.replace("Z", "").replace("time", "Timestamp (UTC)"))
    assert get_timed_visits() == EXPECTED


def test_times_without_a_zone_take_the_projects(run_import, settings):
    settings.TIME_ZONE = "Europe/Paris"
    assert "read as Europe/Paris" in run_import(CLEAN.replace("Z", "").replace("T12", "T13"))
    assert get_timed_visits() == EXPECTED
    assert "already imported" in run_import(CLEAN.replace("Z", ""), timezone="UTC")


def test_the_visit_column_defines_the_visits(run_import):
    run_import(
        CLEAN + "2,2024-03-05T12:00:30Z,/z/\n1,2024-03-05T18:00:00Z,/c.pdf\n2,2024-03-05T12:00:30Z,/y/\n"
    )
    assert get_visits() == ["abc.pdf", "zy"]


def test_untimed_visits_take_the_time_of_the_import_in_file_order(run_import):
    before = int(time.time())
    run_import("visit,path\n9,/b/\n1,/c/\n9,/a/\n9,/a/\n1,\n9,/b/\n1,/a/\n", "visit,path\n1,/x/\n1,/y/\n")
    assert get_visits() == ["bab", "c_a", "xy"]
    assert all(before <= visit.started <= time.time() for visit in Visit.objects.all())


def test_time_column_is_found_by_its_values(run_import):
    assert "times were read from the column 'zeit'" in run_import(CLEAN.replace("time", "zeit"))
    assert get_timed_visits() == EXPECTED


def test_rows_that_share_a_time_keep_their_order(run_import):
    run_import(
        "visit,time,path\n"
        + "".join(f"{n % 2},2024-03-05 12:00,/{page}/\n" for n, page in enumerate("zcabza"))
    )
    assert get_visits() == ["zaz", "cba"]


def test_umami_without_times(run_import):
    run_import("session_id,url_path,event_type\ns,/b/,1\ns,/a/,1\n")
    assert get_visits() == ["ba"]


def test_a_path_that_is_unreadable_leaves_a_gap(run_import):
    assert "line 3: 'About us'" in run_import("visit,path\n1,/a/\n1,About us\n1,/b/\n")
    assert get_visits() == ["a_b"]


def test_umami(run_import, configure, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    configure(SITE_URL="https://example.com", QUERY_PARAMETERS=["id"])
    run_import(
        '"session_id","visit_id","hostname","url_path","url_query","event_type","created_at"\n'
        '"s","v","example.com","/b/","id=2",1,"2024-03-05 12:01:00"\n'
        '"s","v","example.com","/c/",\\N,2,"2024-03-05 12:00:30"\n'
        '"s","w","example.com","/d/",\\N,1,"2024-03-05 12:02:00"\n'
        '"s","v","example.com","/a/",\\N,1,"2024-03-05 12:00:00"\n'
    )
    assert get_timed_visits() == [[(0, "/a/"), (60, "/b/?id=2")]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "1,2999-01-01,/c/\n", "line 4: .* future"),
        (CLEAN + '1,2024-03-05,"/c/\n1,2024-03-05,/d/\n', "line 4 has a quotation mark"),
        (CLEAN.replace("/b/", "/café/").encode("cp1252"), "line 3 is not UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.replace("visit", "who"), "lacks the column visit under"),
        ("visit,time,path\n1,1,/a/\n1,2,/b/\n", "most rows are unreadable.*line 2"),
        ("visit,time,path\n1,13/1/2024,/a/\n1,1/13/2024,/b/\n", "--date-order"),
    ],
)
def test_refusals_name_the_cause(run_import, content, message):
    with pytest.raises(CommandError, match=message):
        run_import(content)
    assert not Visit.objects.exists()


@pytest.mark.parametrize("orders", [False, True])
def test_id_that_a_spreadsheet_rounded_is_refused(run_import, orders):
    rows = "".join(f"1.23457E+15,/{page}/\n" for page in "abcd")
    with pytest.raises(CommandError, match=r"line 2: a spreadsheet has rounded the id '1\.23457E\+15'"):
        run_import(f"{'order' if orders else 'visit'},path\n{rows}", orders=orders)


def test_spreadsheet_error_is_not_a_visit_id(run_import):
    assert "2 skipped: unreadable" in run_import("visit,path\n1E+03,/a/\n1E+03,/b/\n#REF!,/c/\n#REF!,/d/\n")
    assert get_visits() == ["ab"]


def test_decomposed_accent_is_the_same_page(run_import):
    run_import("visit,path\n1,/caf\u00e9/\n1,/b/\n2,/cafe\u0301/\n2,/b/\n")
    assert get_visits() == ["caf%C3%A9b"] * 2
