import gzip
import io
import itertools
from datetime import UTC, datetime

import pytest
from django.core.management import call_command

from recommender import database
from recommender.models.pages import Page
from recommender.models.visits import Visit

BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
# 2024-03-05 12:00:00 UTC
NOON = 1_709_640_000


def format_line(path, second=0, address="203.0.113.1", agent=BROWSER, status=200, method="GET", referrer="-"):
    stamp = datetime.fromtimestamp(NOON + second, UTC).strftime("%d/%b/%Y:%H:%M:%S +0000")
    return f'{address} - - [{stamp}] "{method} {path} HTTP/1.1" {status} 512 "{referrer}" "{agent}"\n'


def format_visit(pages, start=0, **fields):
    """The lines of one person who sees a page every ten seconds: "ab" is /a/ and then /b/."""
    return "".join(format_line(f"/{page}/", start + 10 * step, **fields) for step, page in enumerate(pages))


def format_untimed_csv(visits):
    steps = (f"{number},/{page}/\n" for number, pages in enumerate(visits.split()) for page in pages)
    return "visit,path\n" + "".join(steps)


def get_timed_visits():
    """Each stored visit as (seconds after NOON, path) pairs, in the order stored."""
    paths = dict(Page.objects.values_list("id", "path"))
    return [
        [
            (visit.started + second - NOON, paths.get(page))
            for second, page in zip(
                database.unpack_integers(visit.seconds), database.unpack_integers(visit.pages), strict=True
            )
        ]
        for visit in Visit.objects.order_by("id")
    ]


def get_visits():
    """Each stored visit in the notation of `format_visit`, with _ for a gap."""
    return ["".join((path or "_").strip("/") for _, path in visit) for visit in get_timed_visits()]


def run_export(table):
    call_command("recommender_export", table, stdout=(output := io.StringIO()))
    return output.getvalue()


@pytest.fixture
def run_import(db, tmp_path, settings):
    """Imports files with these contents, and gives the summary."""
    settings.TIME_ZONE = "UTC"
    numbers = itertools.count()

    def run_import(*contents, compressed=False, **options):
        names = [tmp_path / f"file{next(numbers)}" for _ in contents]
        for name, content in zip(names, contents, strict=True):
            data = content.encode() if isinstance(content, str) else content
            name.write_bytes(gzip.compress(data) if compressed else data)
        call_command("recommender_import", *map(str, names), stdout=(output := io.StringIO()), **options)
        return output.getvalue()

    return run_import
