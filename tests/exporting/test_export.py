import csv
import io
import os
import random
import subprocess
import sys

import pytest
from django.core.management import call_command

from recommender.exporting.spreadsheet import iter_csv_chunks
from recommender.models.pages import Host, Page
from recommender.models.visits import Visit
from tests.conftest import ROOT
from tests.importing.conftest import (
    format_untimed_csv,
    format_visit,
    get_timed_visits,
    get_visits,
    run_export,
)


def parse_rows(text):
    return list(csv.reader(io.StringIO(text)))


def run_mining():
    call_command("recommender_mine", verbosity=0)


def test_rules_keep_full_precision(run_import, configure):
    configure(TRUSTED=["^/[A-F]/"], MIN_CONFIDENCE=0.3)
    run_import(format_untimed_csv("ABC AB BAB AC BD CD BCD DE E AA"))
    run_mining()
    header, *rules = parse_rows(run_export("rules"))
    assert header == ["source", "target", "direct", "indirect", "complex"]
    assert len(rules) == 12
    values = {(source, target): list(map(float, rest)) for source, target, *rest in rules}
    assert values["/A/", "/C/"] == pytest.approx([1 / 2, 3 / 20, 13 / 40], abs=1e-15)


def test_trails(run_import, configure):
    configure(TRUSTED=["^/[A-F]/"], TRAIL_MIN_CONFIDENCE=0.5)
    run_import(format_untimed_csv("ABCD ABCD ABCE BCD BCAB BF"))
    run_mining()
    header, *trails = parse_rows(run_export("trails"))
    assert (header, len(trails)) == (["trail", "confidence", "support"], 6)
    values = {trail: list(map(float, rest)) for trail, *rest in trails}
    assert values["/A/ /B/ /C/"] == pytest.approx([5 / 6, 9 / 5], abs=1e-15)


def test_exported_visits_import_back_to_the_same_rules_and_trails(run_import, configure):
    configure(TRUSTED=["^/[a-h]/"], TRAIL_MIN_CONFIDENCE=0.05)
    rng = random.Random(1)
    # x is hidden, g is purged, h is excluded later, and y is merged into a.
    run_import(
        format_untimed_csv(
            " ".join("".join(rng.choices("abcdefghxy", k=rng.randint(2, 7))) for _ in range(200))
        )
    )
    Page.objects.filter(path="/g/").delete()
    Page.objects.filter(path="/y/").update(status="merged", merged_into=Page.objects.get(path="/a/").id)
    configure(EXCLUDE=["^/h/"])
    run_mining()
    before, exported = (
        [sorted(parse_rows(run_export(table))) for table in ("rules", "trails")],
        run_export("visits"),
    )
    assert min(map(len, before)) > 10
    assert "/h/" not in exported

    assert "stored: 0" in run_import(exported)
    Visit.objects.all().delete()
    Page.objects.all().delete()
    run_import(exported)
    run_mining()
    assert [sorted(parse_rows(run_export(table))) for table in ("rules", "trails")] == before


def test_sites_are_told_apart_and_import_back(run_import, settings):
    settings.ALLOWED_HOSTS = ["example.com", "shop.example.com"]
    Host.objects.create(name="shop.example.com", site="shop.example.com")
    run_import(format_visit("ab") + format_visit("ac", 1, address="shop.example.com 192.0.2.1"))
    assert ["/a/", "", "unfound", "shop.example.com"] in parse_rows(run_export("pages"))
    exported, before = run_export("visits"), get_timed_visits()
    assert parse_rows(exported)[0] == ["visit", "time", "path", "site"]
    assert parse_rows(exported)[2][1:] == ["2024-03-05T12:00:10Z", "/b/", ""]
    Visit.objects.all().delete()
    run_import(exported)
    assert get_timed_visits() == before
    assert list(Visit.objects.order_by("id").values_list("site", flat=True)) == ["", "shop.example.com"]


def test_escaped_path_imports_as_the_same_page(run_import):
    run_import("visit,path\n1,/a;=1\n1,/b\n")
    exported = run_export("visits")
    Visit.objects.all().delete()
    run_import(exported)
    assert ";=" not in exported
    assert get_visits() == ["a;=1b"]


@pytest.mark.parametrize(
    "title", ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\t=1", "\r=1", "＝1", "a;=1", 'a;"=1', "a\r=1"]
)
def test_a_title_is_never_a_formula(db, title):
    Page.objects.create(path="/a/", title=title)
    for separator in ",;\t":
        for row in csv.reader(io.StringIO(run_export("pages"), newline=""), delimiter=separator):
            assert not any(cell.strip().startswith(tuple("=+-@＝")) for cell in row)


def test_numbers_and_ordinary_text_are_untouched():
    text = "".join(iter_csv_chunks(["a"], [[-1, -1 / 3, None, 'Tea, "green" - 2; more']]))
    assert parse_rows(text) == [["a"], ["-1", repr(-1 / 3), "", 'Tea, "green" - 2; more']]


PROJECT = """
import django
from django.conf import settings
from django.core.management import call_command
from tests import settings as base

values = {name: getattr(base, name) for name in dir(base) if name.isupper()}
values["DATABASES"] = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
settings.configure(**values)
django.setup()
call_command("migrate", "recommender", verbosity=0)
from recommender import database
from recommender.models.pages import Page
database.insert_rows(Page, ["path", "title"], ((f"/{n}/", "日本") for n in range(20_000)))
call_command("recommender_export", "pages")
"""


def test_broken_pipe_exits_cleanly():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", PROJECT], cwd=ROOT, env=os.environ | {"PYTHONIOENCODING": "ascii"}, **pipes
    ) as process:
        assert [process.stdout.readline() for _ in range(2)][1] == "/0/,日本,unfound\n".encode()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
