"""A site whose pages are single letters, stored as capture would store it."""

from recommender import database
from recommender.models.pages import Page, Status
from recommender.models.visits import Visit
from recommender.pipeline import results

EXAMPLE = "ABC AB BAB AC BD CD BCD DE E AA"


def get_or_create_page(letter, site=""):
    return Page.objects.get_or_create(site=site, path=f"/{letter}/", defaults={"status": Status.ALLOWED})[0]


def add_visits(visits, day=100, site="", **fields):
    visits = visits.split() if isinstance(visits, str) else visits
    ids = {letter: get_or_create_page(letter, site).pk for letter in sorted(set().union(*visits))}
    rows = [
        Visit(site=site, day=day, started=day * 86400, live=False, from_recommendation=b"", **fields)
        for _ in visits
    ]
    for row, visit in zip(rows, visits, strict=True):
        row.pages, row.seconds = (
            database.pack_integers(map(ids.get, visit)),
            database.pack_integers([0] * len(visit)),
        )
    return Visit.objects.bulk_create(rows)


def get_letters_by_id(site=""):
    return {pk: path.strip("/") for pk, path in Page.objects.filter(site=site).values_list("id", "path")}


def load_published_rules(site=""):
    letter_by_id = get_letters_by_id(site)
    rules_by_source = results.load_rules(letter_by_id)
    return {
        (letter_by_id[source], letter_by_id[rule.target]): rule[1:]
        for source, rules in rules_by_source.items()
        for rule in rules
    }


def load_published_trails(site=""):
    letter_by_id = get_letters_by_id(site)
    return {
        tuple(map(letter_by_id.get, t.page_ids)): (t.confidence, t.support)
        for t in results.query_trails(site)
    }
