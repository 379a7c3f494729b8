"""Mined sites for the page benchmarks, with the obvious design's table beside ours."""

from itertools import pairwise

from django.core.management import call_command
from django.db import connection
from django.db.models import F

from bench import simulate
from recommender import database
lazy from bench.peers import Rule
lazy from recommender.models.pages import Page
lazy from recommender.models.state import State
lazy from recommender.pipeline import results, scheduler

TITLE, DESCRIPTION = "A title of about the usual length for a page", "Words. " * 22


def convert_to_paths(visits):
    return [
        list(map(simulate.format_path, visits.pages[start:end].tolist()))
        for start, end in pairwise(visits.starts)
    ]


def generate_paths(visit_count, page_count, seed):
    return convert_to_paths(simulate.generate_visits(visit_count, page_count, seed))


def prepare_site(visits):
    call_command("flush", interactive=False)
    simulate.store_visits(visits)
    Page.objects.update(title=TITLE, description=DESCRIPTION)
    Page.objects.alias(parity=F("id") % 2).filter(parity=0).update(model_label="auth.group", object_id="1")
    State.invalidate_caches()
    scheduler.run_mining()


def prepare_obvious_design():
    with connection.schema_editor() as editor:
        if Rule._meta.db_table in connection.introspection.table_names():
            editor.delete_model(Rule)
        editor.create_model(Rule)
    paths = dict(Page.objects.values_list("id", "path"))
    rows = (
        (paths[page_id], paths[rule.target], TITLE, DESCRIPTION, rule.complex)
        for page_id, rules in results.iter_rules(list(paths))
        for rule in rules
    )
    database.insert_rows(Rule, ("source", "target", "title", "description", "score"), rows)
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")
        cursor.execute("CHECKPOINT")
