import re
import threading
import time

import pytest
from django.core.management import CommandError, call_command
from django.db import DatabaseError, connections

from recommender import database
from recommender.capture.finished import FinishedVisit, Step, store_visits
from recommender.importing import writer
from recommender.models.pages import Page
from recommender.models.visits import LiveVisit, Visit
from tests.importing.conftest import (
    NOON,
    format_line,
    format_untimed_csv,
    format_visit,
    get_timed_visits,
    get_visits,
)

OTHER_ADDRESS = "192.0.2.7"
UNTIMED = "visit,path\n1,/a/\n1,/b/\n2,/a/\n2,/b/\n"
TIMED = "visit,time,path\n1,2024-03-05,/b/\n1,2024-03-05,/a/\n1,2024-03-05,/b/\n"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (format_visit("ab") + format_visit("ab", address=OTHER_ADDRESS), ["ab", "ab"]),
        (UNTIMED, ["ab", "ab"]),
        (TIMED, ["bab"]),
    ],
)
def test_the_same_file_again_adds_nothing(run_import, content, expected):
    run_import(content, content)
    assert "already imported" in run_import(content.replace("\n", "\r\n"), compressed=True)
    assert get_visits() == expected


@pytest.mark.parametrize(
    "files",
    [
        [format_visit("a"), format_visit("abcd")],
        [format_visit("ab"), format_visit("abcd")],
        [format_visit("abcd"), format_visit("bc", 10)],
        [format_visit("ab"), format_visit("bcd", 10)],
        [format_visit("cd", 20), format_visit("abc")],
        [format_visit("ab"), format_visit("cd", 20), format_visit("abcd")],
        [
            format_line("/a/") + format_line("/c/", 20),
            format_line("/b/", 10) + format_line("/d/", 30),
            format_visit("abcd"),
        ],
        [
            format_visit("ab") + format_line("/b/", 15) + format_line("/c/", 20),
            format_line("/b/", 15) + format_visit("cd", 20),
        ],
    ],
)
@pytest.mark.parametrize("together", [True, False])
def test_grown_and_overlapping_logs_give_one_whole_visit(run_import, files, together):
    for contents in [files] if together else [[file] for file in files]:
        run_import(*contents)
    assert get_timed_visits() == [[(0, "/a/"), (10, "/b/"), (20, "/c/"), (30, "/d/")]]


def test_a_visit_over_midnight_is_recognised(run_import):
    run_import(format_visit("abc", 43_190))
    run_import(format_visit("bcd", 43_200))
    assert get_visits() == ["abcd"]


def test_two_servers_logs_both_count(run_import):
    run_import(format_visit("ab"))
    run_import(format_visit("ab", address=OTHER_ADDRESS))
    run_import(TIMED)
    run_import(TIMED.replace("\n1,", "\n2,"))
    run_import(UNTIMED)
    run_import("visit,path\n3,/a/\n3,/b/\n")
    assert get_visits() == ["ab", "ab", "bab", "bab", "ab", "ab", "ab"]


def test_an_untimed_file_is_recognised_under_other_settings(run_import, configure):
    run_import(UNTIMED + "2,/c/\n")
    configure(EXCLUDE=["^/c/"])
    run_import(UNTIMED + "2,/c/\n")
    assert get_visits() == ["ab", "abc"]


@pytest.mark.parametrize(
    ("second_file", "expected"),
    [
        pytest.param("ab ab cd ef gh ab", "ab ab ab cd ef gh", id="visits appended"),
        pytest.param("ab ab cd efg", "ab ab cd efg", id="row appended"),
        pytest.param("ab ax cd ef", "ab ax cd ef", id="row edited"),
        pytest.param("ab ab", "ab ab cd ef", id="rows removed"),
        pytest.param("ab ax cy ez", "ab ab ab ax cd cy ef ez", id="unrelated file with the same ids"),
    ],
)
def test_edited_untimed_file_stores_each_visit_once(run_import, second_file, expected):
    run_import(format_untimed_csv("ab ab cd ef"))
    summaries = [run_import(format_untimed_csv(second_file), dry_run=dry_run) for dry_run in (True, False)]
    assert len({re.search(r"stored: \d+", summary)[0] for summary in summaries}) == 1
    assert sorted(get_visits()) == expected.split()


def test_duplicate_is_detected_after_pages_are_purged_or_merged(run_import):
    run_import(format_visit("abc"))
    Page.objects.filter(path="/b/").delete()
    Page.objects.filter(path="/c/").update(merged_into=Page.objects.create(path="/new/").id)
    run_import(format_visit("abc"))
    assert Visit.objects.count() == 1


@pytest.mark.parametrize("content", [format_visit("ab"), UNTIMED])
def test_file_is_imported_again_after_its_visits_are_deleted(run_import, content):
    run_import(content)
    before = get_visits()
    Visit.objects.all().delete()
    run_import(content)
    assert get_visits() == before


def test_the_window_is_the_newest_days_that_have_visits(run_import, configure):
    configure(WINDOW_DAYS=2)
    run_import(format_visit("ef"))
    assert "1 left out: outside" in run_import(
        format_visit("ab", -400 * 86_400) + format_visit("cd", -200 * 86_400)
    )
    assert get_visits() == ["ef", "cd"]


def test_periods_of_live_capture_are_left_out(run_import):
    days = 86_400
    store_visits(
        [
            FinishedVisit("", [Step(NOON + at, "/x/"), Step(NOON + at + 10, "/y/")])
            for at in (0, 50_000, 9 * days)
        ]
    )
    summary = run_import(
        format_visit("ab", -5000)
        + format_visit("xy", 1)
        + format_visit("cd", 30_000)
        + format_visit("ef", 5 * days)
    )
    assert "2 left out: in a period that live" in summary
    assert get_visits()[3:] == ["ab", "ef"]


def test_visits_in_progress_are_left_to_capture(run_import):
    now = int(time.time())
    LiveVisit.objects.create(key="k", log="", entry_count=2, last_seen_at=now - 50)
    run_import(format_visit("ab", now - NOON - 9000) + format_visit("cd", now - NOON - 60))
    assert get_visits() == ["ab"]


def test_visits_that_wait_days_for_a_worker_are_left_to_capture(run_import):
    then = int(time.time()) - 5 * 86_400
    LiveVisit.objects.create(key="k", log="", entry_count=2, last_seen_at=then)
    run_import(format_visit("ab", then - NOON - 10))
    assert get_visits() == []


@pytest.mark.parametrize("content", [format_visit("ab") + format_visit("ab", 86_400), UNTIMED])
def test_import_resumes_after_a_database_error(run_import, monkeypatch, content):
    def insert_or_fail(*arguments, insert_rows=database.insert_rows):
        if Visit.objects.exists():
            raise DatabaseError("disk full")
        insert_rows(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(writer, "_VISIT_BATCH_SIZE", 1)
        patch.setattr(database, "insert_rows", insert_or_fail)
        with pytest.raises(CommandError, match="disk full"):
            run_import(content)
    assert Visit.objects.count() == (database.get_connection().vendor == "sqlite")
    run_import(content)
    run_import(content)
    assert get_visits() == ["ab", "ab"]


@pytest.mark.django_db(transaction=True)
def test_concurrent_imports_store_visits_once(tmp_path, monkeypatch):
    # With the pages known, only the import's own lock can make the second wait.
    Page.objects.bulk_create(Page(path=path) for path in ("/a/", "/b/"))
    (log := tmp_path / "access.log").write_text(format_visit("ab"))
    results = []

    def insert_slowly(*arguments, insert_rows=database.insert_rows):
        time.sleep(0.3)
        insert_rows(*arguments)

    def run():
        try:
            results.append(call_command("recommender_import", str(log), verbosity=0))
        finally:
            connections.close_all()

    monkeypatch.setattr(database, "insert_rows", insert_slowly)
    threads = [threading.Thread(target=run) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(results), get_visits()) == (2, ["ab"])


def test_client_checksum_has_eight_bits(run_import):
    run_import("".join(format_visit("ab", address=f"10.0.{n // 200}.{n % 200}") for n in range(2000)))
    rows = set(Visit.objects.values_list(*(field.name for field in Visit._meta.fields if field.name != "id")))
    assert Visit.objects.count() == 2000
    assert (
        len(
            {tuple(bytes(value) if isinstance(value, memoryview) else value for value in row) for row in rows}
        )
        <= 256
    )
