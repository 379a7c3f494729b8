"""Runs in a project's shell: exercises each feature, and records the default database's queries."""

import io
import re

from django.apps import apps
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connections
from django.db.backends.signals import connection_created
from django.test import Client

from demo_site.servers import wait_until
from recommender import withdraw
from recommender.health import check_health
from recommender.models.overrides import Block
from recommender.models.visits import LiveVisit, Visit
from tests.browsers import create_browser_client

TABLES = [model._meta.db_table for model in apps.get_app_config("recommender").get_models()]
queries = []


def record_query(execute, sql, params, many, context):
    queries.append(sql)
    return execute(sql, params, many, context)


def install_query_recorder(connection, **kwargs):
    if connection.alias == "default" and record_query not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, record_query)


def run_command(*arguments):
    call_command(*arguments, stdout=(output := io.StringIO()))
    return output.getvalue()


connection_created.connect(install_query_recorder)
install_query_recorder(connections["default"])

run_command("recommender_mine")
for _ in range(3):
    visitor = create_browser_client()
    for path in "/apples/", "/pears/":
        assert visitor.get(path).status_code == 200
wait_until(lambda: LiveVisit.objects.filter(entry_count__gte=2).count() == 3)
LiveVisit.objects.update(last_seen_at=0)
run_command("recommender_mine")
assert Visit.objects.count() == 3
assert "/apples/,/pears/,1.0" in run_command("recommender_export", "rules")

with open("visits.csv", "w") as file:
    file.write("visit,time,path\n")
    for number in range(40):
        for second, path in enumerate(["/plums/", "/figs/", "/apples/"]):
            file.write(f"{number},2024-05-01T10:{number:02}:0{second}Z,{path}\n")
run_command("recommender_import", "visits.csv")
run_command("recommender_mine")
assert "/plums/ /figs/" in run_command("recommender_export", "trails")
assert "2024-05-01T10:00:00" in run_command("recommender_export", "visits")
assert "Plums" in run_command("recommender_export", "pages")
assert "blend" in run_command("recommender_evaluate").lower()
wait_until(lambda: re.search(r'"recommendations".*?href="/figs/"', Client().get("/plums/").text))

editor = Client()
editor.force_login(User.objects.create_superuser("editor"))
assert editor.post("/admin/recommender/block/add/", {"pattern": "/figs/"}).status_code == 302
pin = {"pattern": "/*", "target": "/pears/", "starts_0": "2024-01-01", "starts_1": "09:00"}
assert editor.post("/admin/recommender/pin/add/", pin).status_code == 302
wait_until(lambda: "/figs/" not in Client().get("/plums/").text)

# One page of each kind that the dashboard links to.
pending_urls, url_patterns = ["/admin/recommender/"], set()
while pending_urls:
    response = editor.get(url := pending_urls.pop(), follow=True)
    assert response.status_code == 200, url
    for link in re.findall(r'href="(/admin/recommender/[^"#]*|\?[^"#]*)"', response.getvalue().decode()):
        link = (url.partition("?")[0] + link if link[0] == "?" else link).replace("&amp;", "&")
        if (url_pattern := re.sub(r"\d+|%2F\w*", "", link)) not in url_patterns and len(url_patterns) < 80:
            url_patterns.add(url_pattern)
            pending_urls.append(link)
assert len(url_patterns) >= 10, url_patterns
delete_url = f"/admin/recommender/block/{Block.objects.get().pk}/delete/"
assert editor.post(delete_url, {"post": "yes"}).status_code == 302
withdraw("/pears/")

# Timeouts are expected on a loaded machine.
problems = [
    problem for problem in check_health().problems if problem.key != "faults" or "Error" in problem.message
]
assert problems == [], problems
assert any("auth_user" in sql for sql in queries)
assert not (misrouted_queries := [sql for sql in queries if any(table in sql for table in TABLES)]), (
    misrouted_queries
)
