import random
from contextlib import suppress
from itertools import groupby, pairwise

import pytest
from django.core.management import CommandError

from recommender.importing import readers
from recommender.models.visits import Visit
from tests.importing.conftest import NOON, format_line, get_timed_visits
from tests.importing.test_csv import CLEAN
from tests.importing.test_logs import FORMATS


def simulate_views(rng):
    """(client, second, path), with pauses on both sides of the timeout, ties and reloads."""
    views = []
    for client in range(30):
        second = rng.randrange(100_000)
        for _ in range(rng.randint(1, 12)):
            second += rng.choice([0, 1, 30, 30, 1800, 1801])
            views.append((f"192.0.2.{client}", second, f"/{rng.choice('abcde')}/"))
    return views


def build_expected_visits(views):
    visits = []
    for _, client_views in groupby(sorted(views), lambda view: view[0]):
        last = None
        for _, second, path in client_views:
            if last is None or second - last > 1800:
                visits.append([])
            if not visits[-1] or visits[-1][-1][1] != path:
                visits[-1].append((second, path))
            last = second
    return sorted(visit for visit in visits if len(visit) > 1)


@pytest.mark.parametrize("seed", range(10))
def test_shuffled_split_and_overlapping_logs_give_the_same_visits(run_import, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(readers, "_BLOCK_SIZE", rng.choice([500, 5000, 1 << 20]))
    views = simulate_views(rng)
    log = [format_line(path, second, client) for client, second, path in views]
    rng.shuffle(log)
    cuts = [0, *sorted(rng.sample(range(len(log)), 3)), len(log)]
    run_import(
        *("".join(log[start : end + rng.randrange(20)]) for start, end in pairwise(cuts)), compressed=seed % 2
    )
    assert sorted(get_timed_visits()) == build_expected_visits(views)


@pytest.mark.parametrize("seed", range(10))
def test_importing_a_log_as_it_grows_equals_importing_it_once(run_import, seed):
    rng = random.Random(seed)
    views = sorted(simulate_views(rng), key=lambda view: view[1:])
    for end in [*sorted(rng.sample(range(len(views)), 4)), len(views)]:
        run_import("".join(format_line(path, second, client) for client, second, path in views[:end]))
    assert sorted(get_timed_visits()) == build_expected_visits(views)


@pytest.mark.parametrize("seed", range(5))
def test_a_csv_gives_the_same_visits_shuffled_and_split(run_import, seed):
    rng = random.Random(seed)
    rows = [f"{n // 6},{NOON + n},/{rng.choice('abc')}/\n" for n in range(120)]
    run_import("visit,time,path\n" + "".join(rows))
    whole = get_timed_visits()
    Visit.objects.all().delete()
    rng.shuffle(rows)
    run_import(*("visit,time,path\n" + "".join(part) for part in (rows[:70], rows[50:])))
    assert get_timed_visits() == whole


NOISE = [
    b"",
    b'"',
    b"\\",
    b"\0",
    b"\xff",
    b"\n",
    b"\r",
    b" ",
    b"\t",
    b",",
    b"[",
    b"]",
    b"{",
    b"}",
    b":",
    b"%",
]
NOISE += [
    b"9" * 30,
    b"-",
    b"/",
    b"//[",
    b"null",
    b"[]",
    b"\\ud800",
    "²٣".encode(),
    b"[" * 2000,
    b"0000",
    b"+",
]


@pytest.mark.parametrize("name", [*FORMATS, "csv", "spelled csv"])
def test_no_damage_crashes_a_parser(run_import, name):
    rng = random.Random(name)
    if name in FORMATS:
        head, write = FORMATS[name]
        rows = [write(ip=f"192.0.2.{n}", path=f"/{n % 3}/", s=n) for n in range(60)]
    else:
        head, row, _ = (CLEAN if name == "csv" else CLEAN.replace("2024-03-05T", "5 Mar 2024 ")).splitlines(
            True
        )
        rows = [row.strip()] * 20

    def corrupt_line(data):
        at = rng.randrange(len(data) + 1)
        return data[:at] + rng.choice(NOISE) + data[at + rng.choice([0, 0, 1, 3, 500]) :]

    summaries = []
    for _ in range(6 if name in FORMATS else 40):
        body = b"\n".join(corrupt_line(row.encode()) if rng.random() < 0.4 else row.encode() for row in rows)
        with suppress(CommandError):
            summaries.append(run_import(head.encode() + body, dry_run=True))
    assert any("unreadable" in summary for summary in summaries)
