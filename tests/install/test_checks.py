"""The checks must not query a database, since Celery runs them at start-up. pytest-django enforces it."""

from copy import deepcopy

import pytest
from django.core import checks as django_checks
from django.db import connections
from django.http import HttpResponse
from django.test.utils import override_script_prefix
from django.urls import include, path, re_path

from recommender import checks
from recommender.middleware import RecommenderMiddleware
from tests import settings as base
from tests.conftest import ROOT
from tests.install.conftest import read_doc_example

RECOMMENDER_MIDDLEWARE, *OTHER_MIDDLEWARE = base.MIDDLEWARE
RECOMMENDER_URLS = path("recommender/", include("recommender.urls"))


class CustomMiddleware(RecommenderMiddleware):
    pass


class NoUrls:
    urlpatterns = []


class CatchAll:
    urlpatterns = [re_path(r"^.*$", HttpResponse), RECOMMENDER_URLS]


class NoMigrationRouter:
    def allow_migrate(self, db, app_label, **hints):
        return False


class SplitRouter:
    def db_for_write(self, model, **hints):
        return "other" if model._meta.model_name == "visit" else None


class UnknownAliasRouter:
    def db_for_write(self, model, **hints):
        return "nowhere"


def build_templates_setting(app_dirs=True, without=None):
    (backend,) = deepcopy(base.TEMPLATES)
    if without:
        backend["OPTIONS"]["context_processors"].remove(without)
    return [backend | {"APP_DIRS": app_dirs}]


def run_recommender_checks():
    return django_checks.run_checks(tags=["recommender"])


@pytest.mark.parametrize(
    ("name", "value", "check_id", "hint"),
    [
        ("RECOMMENDER", {"REDIS_ULR": "redis://localhost"}, "E001", "'REDIS_URL'"),
        ("RECOMMENDER", {"REDIS_URL": "localhost:6379"}, "E001", "redis://"),
        ("RECOMMENDER", {"EXCLUDE": "^/account/"}, "E001", "a list"),
        ("RECOMMENDER_COUNT", 3, "W002", "RECOMMENDER = {'COUNT'"),
        ("RECOMENDER", {}, "W002", "Rename it to RECOMMENDER"),
        ("RECOMMENDER", {"SITE_URL": "https://example.org:8443"}, "W003", "'example.org'"),
        ("RECOMMENDER", {"EXCLUDE": ["^account/"]}, "W004", "^/account/"),
        ("RECOMMENDER", {"EXCLUDE": ["https://example.org/account/"]}, "W004", "no host"),
        ("RECOMMENDER", {"TRUSTED": ["/blog/"]}, "W005", "'^/blog/'"),
        ("RECOMMENDER", {"TRUSTED": ["blog/"]}, "W005", "'^/blog/'"),
        ("MIDDLEWARE", OTHER_MIDDLEWARE, "W006", RECOMMENDER_MIDDLEWARE),
        ("MIDDLEWARE", ["no.such.Middleware"], "W006", RECOMMENDER_MIDDLEWARE),
        ("MIDDLEWARE", [*OTHER_MIDDLEWARE, RECOMMENDER_MIDDLEWARE], "E007", "top of MIDDLEWARE"),
        (
            "MIDDLEWARE",
            [RECOMMENDER_MIDDLEWARE, *OTHER_MIDDLEWARE, RECOMMENDER_MIDDLEWARE],
            "E007",
            "only once",
        ),
        ("MIDDLEWARE", [*OTHER_MIDDLEWARE, f"{__name__}.CustomMiddleware"], "E007", "CustomMiddleware"),
        ("ROOT_URLCONF", NoUrls, "W008", 'include("recommender.urls")'),
        ("ROOT_URLCONF", CatchAll, "W009", "top of urlpatterns"),
        (
            "TEMPLATES",
            build_templates_setting(without=checks.REQUEST_PROCESSOR),
            "W010",
            checks.REQUEST_PROCESSOR,
        ),
        ("TEMPLATES", build_templates_setting(app_dirs=False), "W011", "APP_DIRS"),
        ("STATIC_URL", None, "W012", "STATIC_URL"),
        ("STATICFILES_FINDERS", [], "W012", "AppDirectoriesFinder"),
        ("DATABASE_ROUTERS", [NoMigrationRouter()], "E013", "allow_migrate"),
        ("DATABASE_ROUTERS", [SplitRouter()], "E013", "one alias"),
        ("DATABASE_ROUTERS", [UnknownAliasRouter()], "E013", "one alias"),
    ],
)
def test_each_misconfiguration_yields_one_message_with_hint(settings, name, value, check_id, hint):
    setattr(settings, name, value)
    (message,) = run_recommender_checks()
    assert message.id == f"recommender.{check_id}"
    assert hint in message.hint
    assert message.is_serious() == check_id.startswith("E")


def test_an_unsupported_database_is_refused(monkeypatch):
    monkeypatch.setattr(connections["default"], "vendor", "mysql")
    assert [message.id for message in run_recommender_checks()] == ["recommender.E014"]


def test_valid_installation_yields_no_message(settings, configure):
    assert run_recommender_checks() == []
    settings.MIDDLEWARE = [f"{__name__}.CustomMiddleware", *OTHER_MIDDLEWARE]
    configure(SITE_URL="http://localhost:8000", EXCLUDE=["^/a/", "secret"], TRUSTED=["^/blog/"])
    with override_script_prefix("/shop/"):
        assert run_recommender_checks() == []


def test_the_tutorial_and_the_readme_give_the_same_code():
    readme = (ROOT / "README.md").read_text()
    for block in "MIDDLEWARE.insert", "urlpatterns.insert", "recommender_status":
        lines = read_doc_example("docs/tutorial.md", block).splitlines()
        assert [line for line in lines if line not in readme and not line.startswith("#")] == []
