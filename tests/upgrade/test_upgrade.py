"""Data that a release stored opens whole. The recording was made by that release's own code."""

import csv
import gzip
import json
import os
from collections import defaultdict
from pathlib import Path

import pytest
import redis

from tests.conftest import ROOT, run_python

RECORDING = json.loads(gzip.decompress(Path(__file__).with_name("37f0a85.json.gz").read_bytes()))
RELEASED_TOTAL_COLUMNS = {
    "daytotal": ["bounces", "views", "listed", "ruled"],
    "slottotal": ["shown", "clicked"],
    "pagetotal": ["shown", "clicked", "offered", "chosen"],
    "grouptotal": ["visits", "pages", "squares"],
}
VISIT_IN_REDIS = ["/trees/yew/", "/trees/oak/", "/trees/birch/"]
VISIT_IN_DATABASE = ["/trees/rowan/", "/trees/elm/", "/trees/ash/"]


def sum_released_column(model, column):
    return sum(row["fields"][column] for row in RECORDING["rows"] if row["model"] == f"recommender.{model}")


def group_visits(lines):
    visits = defaultdict(list)
    for row in csv.DictReader(lines):
        visits[row["visit"]].append(row["path"])
    return visits


def load_redis_keys(url):
    with redis.Redis.from_url(url) as client:
        client.mset(RECORDING["redis"]["string"])
        for key, scores in RECORDING["redis"]["zset"].items():
            client.zadd(key, scores)


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_release_data_is_preserved_and_live_visits_are_collected(engine, request, redis_url, tmp_path):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "site.sqlite3")}
    if engine == "postgresql":
        database = request.getfixturevalue("fresh_database")
    load_redis_keys(redis_url)
    environment = os.environ | {"UPGRADE_DATABASE": json.dumps(database), "UPGRADE_REDIS_URL": redis_url}
    arguments = "-m", "tests.upgrade.upgrade_site", "0001_initial"
    output = run_python(*arguments, input=json.dumps(RECORDING["rows"]), env=environment, cwd=ROOT)
    report, released = json.loads(output), RECORDING["observations"]
    migrated, mined = report["migrated"], report["mined"]

    for name, expected in released.items():
        assert expected, name
        assert migrated[name] == expected, name
    assert migrated["totals"] == [
        [sum_released_column(model, column) for column in columns]
        for model, columns in RELEASED_TOTAL_COLUMNS.items()
    ]
    assert all(f'href="{url}"' in report["first_page"] for url, _ in released["links"][0])

    for state in migrated, mined:
        assert (state["withdrawn"], state["allowed"]) == (["/trees/fir/"], ["/landing/"])
        assert (state["blocks"], state["pins"]) == (["/trees/y*"], [["/trees/ash/", "/trees/pine/"]])
        assert state["links"][0][0] == ["/trees/pine/", "pine"]
        assert {len(links) for links in state["links"]} == {5}
        assert not {"/trees/fir/", "/trees/yew/"} & {url for links in state["links"] for url, _ in links}

    assert set(migrated["types"].values()) == {"item"}
    assert migrated["types"].keys() <= set(migrated["due"])
    assert (mined["types"]["/"], mined["types"]["/trees/ash/"]) == ("index", "item")

    old_visits, visits = group_visits(released["visits"]), group_visits(mined["visits"])
    assert {name: visits.pop(name) for name in old_visits} == old_visits
    assert sorted(visits.values()) == sorted([VISIT_IN_REDIS, VISIT_IN_DATABASE])
