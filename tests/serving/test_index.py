"""The serving index and the background threads, as in production."""

import os
from contextlib import contextmanager

import pytest
from django.core.files import locks
from django.db import connection
from django.db.backends.utils import CursorWrapper

import recommender
from demo_site.servers import wait_until
from recommender.models.overrides import Block
from recommender.models.pages import Page, Status
from recommender.models.runs import RecommendationList
from recommender.models.state import State
from recommender.serving import index, index_sync
from recommender.serving import loader as loader_module
from recommender.serving.loader import loader
from tests.browsers import create_browser_client
from tests.serving.conftest import (
    add_page,
    collect_paths,
    get_letters,
    publish_letters,
    publish_rules,
    wait_for_index,
)


@pytest.fixture(autouse=True)
def _publish(background_threads):
    publish_letters()


def get_listed_letters(path="/A/"):
    return get_letters(create_browser_client().get(path))


def increment_state_version(**values):
    State.objects.update(version=State.load().version + 1, **values)


@contextmanager
def hold_index_lock():
    with index.get_index_path().with_suffix(".lock").open("ab") as file:
        locks.lock(file, locks.LOCK_EX)
        yield


def test_page_view_with_index_waits_for_no_query(each_backend, monkeypatch):
    wait_for_index()
    monkeypatch.setattr(loader, "_run_query", None)
    client = create_browser_client()
    with connection.execute_wrapper(lambda *arguments: pytest.fail("The request made a query.")):
        assert [get_letters(client.get(path)) for path in ("/A/", "/B/", "/C/")] == ["BC", "DE", "FG"]
    assert collect_paths() == [["/A/", "/B/", "/C/"]]


def test_database_is_read_while_there_is_no_index():
    index.get_index_path().parent.chmod(0o777)
    assert get_listed_letters() == "BC"
    assert not loader.is_local()


def test_index_is_private_and_omits_hidden_paths():
    add_page("/reset/secret/", status=Status.HIDDEN)
    wait_for_index()
    directory = index.get_index_path().parent
    assert directory.stat().st_mode & 0o777 == 0o700
    contents = b"".join(file.read_bytes() for file in directory.iterdir())
    assert b"/fragment/" in contents
    assert b"secret" not in contents


def test_changes_by_another_process_reach_the_index():
    wait_for_index()
    Page.objects.filter(path="/B/").update(status=Status.HIDDEN)
    Page.objects.filter(path="/C/").update(title="Renamed")
    Block.objects.create(pattern="/D/")
    increment_state_version()
    wait_until(
        lambda: get_listed_letters() == "CE" and b"Renamed" in create_browser_client().get("/A/").content
    )
    increment_state_version(enabled=False)
    wait_until(lambda: get_listed_letters() == "")


def test_own_change_is_seen_at_once_while_the_index_is_locked():
    wait_for_index()
    with hold_index_lock():
        recommender.withdraw("/B/")
        assert get_listed_letters() == "CD"
        publish_rules({"/A/": {"/H/": 0.9, "/G/": 0.8}})
        assert get_listed_letters() == "HG"


def test_stalled_index_is_bypassed(monkeypatch):
    monkeypatch.setattr(loader_module, "MAX_INDEX_LAG", 0.2)
    wait_for_index()
    with hold_index_lock():
        Page.objects.filter(path="/B/").update(status=Status.HIDDEN)
        increment_state_version()
        wait_until(lambda: get_listed_letters() == "CD")


def test_update_copies_only_changed_rows_and_drops_pruned_ones(monkeypatch):
    wait_for_index()
    copied, insert_rows = [], index_sync._insert_rows
    monkeypatch.setattr(
        index_sync, "_insert_rows", lambda *arguments: copied.extend(arguments[2]) or insert_rows(*arguments)
    )
    page = add_page("/A/")
    with hold_index_lock():
        RecommendationList.objects.filter(page=page.id).delete()
        publish_rules({"/A/": {"/H/": 0.9, "/G/": 0.8}})
    wait_for_index()
    assert (get_listed_letters(), len(copied)) == ("HG", 1)
    assert loader.index.fetch_rows(f"SELECT count(*) FROM {index.LIST_TABLE} WHERE page = %s", [page.id]) == [
        (1,)
    ]


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_deleted_or_corrupt_index_is_rebuilt(is_corrupt):
    wait_for_index()
    path = index.get_index_path()
    with hold_index_lock():
        replacement = path.with_suffix(".tmp")
        replacement.write_bytes(os.urandom(100_000))
        index.delete_index(path)
        if is_corrupt:
            replacement.rename(path)
        wait_until(lambda: not loader.is_local())
        assert get_listed_letters("/C/") == "AB"
    wait_for_index()
    assert get_listed_letters("/D/") == "AB"


def test_process_starts_from_the_index_without_the_database(monkeypatch):
    Block.objects.create(pattern="/B/")
    wait_for_index()

    def raise_operational_error(*arguments, **options):
        raise connection.Database.OperationalError("The database is down.")

    with monkeypatch.context() as patch:
        patch.setattr(CursorWrapper, "execute", raise_operational_error)
        loader.reset()
        client = create_browser_client()
        assert [get_letters(client.get(path)) for path in ("/A/", "/C/")] == ["CD", "EF"]
