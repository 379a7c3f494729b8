import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import redis

from tests.install.conftest import read_doc_example

SEPARATE_DATABASE_SETTINGS = """
DATABASES["recommender"] = {database!r}
for database in DATABASES.values():
    database["ATOMIC_REQUESTS"] = True
DATABASE_ROUTERS = ["mysite.routers.RecommenderRouter"]
USE_TZ, TIME_ZONE = False, "Pacific/Auckland"
ALLOWED_HOSTS = ["localhost", "testserver"]
"""
POPULATE_SCRIPT = """
from django.contrib.auth.models import Permission, User
from django.test import Client
from recommender.capture import backends
from recommender.models.overrides import Block
import time

editor = User.objects.create_superuser("editor")
editor.user_permissions.set(Permission.objects.filter(content_type__app_label="recommender"))
client = Client(headers={"user-agent": "Mozilla/5.0 (X11; Linux) Firefox/140.0", "host": "localhost"})
client.force_login(editor)
assert client.post("/admin/recommender/block/add/", {"pattern": "/figs/"}).status_code == 302
assert client.post("/admin/auth/group/add/", {"name": "Writers"}).status_code == 302
# Rows that the first migration's constraints would refuse.
Block.objects.bulk_create(Block(pattern="/figs/", project=project) for project in ("a", "b"))
while not backends.get_backend().count_visits():
    client.get("/apples/")
    time.sleep(0.1)
"""


def dump_database(project):
    with closing(sqlite3.connect(project.directory / "db.sqlite3")) as database:
        return "\n".join(database.iterdump())


@pytest.mark.drill
def test_another_database_with_atomic_requests_and_no_time_zones(project, fresh_database):
    project.append_text(
        "mysite/routers.py", read_doc_example("docs/guides/production.md", "class RecommenderRouter")
    )
    project.append_text("mysite/settings.py", SEPARATE_DATABASE_SETTINGS.format(database=fresh_database))
    project.run_command("migrate")
    assert "migrate --database recommender" in project.run_command("recommender_status", exit_code=2)
    project.run_command("migrate", "--database", "recommender")
    assert "Warning" not in project.run_script(Path(__file__).with_name("exercise_features.py"))

    project.run_command("recommender_uninstall", "--noinput")
    assert "recommender" not in dump_database(project)
    list_tables_script = (
        "print(__import__('django').db.connections['recommender'].introspection.table_names())"
    )
    assert project.run_command("shell", "-v0", "-c", list_tables_script).strip() == "['django_migrations']"


def test_uninstall_deletes_all_data(project, redis_url):
    project.append_text("mysite/settings.py", f"RECOMMENDER = {{'REDIS_URL': {redis_url!r}}}")
    project.run_command("migrate")
    project.run_command("shell", "-c", POPULATE_SCRIPT, timeout=60)
    with redis.Redis.from_url(redis_url) as client:
        client.set("the host's", "own")
        assert "Nothing was deleted" in project.run_command(
            "recommender_uninstall", input="no\n", exit_code=1
        )
        assert "/figs/" in dump_database(project)
        assert len(client.keys()) > 1

        project.run_command("recommender_uninstall", input="yes\n")
        assert client.keys() == [b"the host's"]
    remaining_sql = dump_database(project)
    for marker in "recommender", "/figs/", "view_dashboard", 'INSERT INTO "auth_user_user_permissions"':
        assert marker not in remaining_sql
    assert remaining_sql.count('INSERT INTO "django_admin_log"') == 1
