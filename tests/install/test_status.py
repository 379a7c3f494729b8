import io
import json
import time
from datetime import timedelta

import pytest
from django.contrib.admin import AdminSite
from django.core.management import CommandError, call_command
from django.db import connection
from django.urls import include, path
from django.utils import timezone

from demo_site.servers import find_free_port
from recommender.health import check_health
from recommender.models.analytics import DayTotal
from recommender.models.pages import CrawlState, Page, Status
from recommender.models.runs import Run, SiteRun, TaskLease
from recommender.models.state import ErrorCounter, State


def run_status(*arguments):
    output, code = io.StringIO(), 0
    try:
        call_command("recommender_status", *arguments, stdout=output)
    except SystemExit as error:
        code = error.code
    return code, output.getvalue()


def get_only_problem():
    (problem,) = check_health().problems
    assert problem.fix
    return problem.key, problem.level, problem.message


@pytest.fixture
def healthy_site(db):
    Page.objects.bulk_create(Page(path=path, status=Status.PUBLIC) for path in ("/", "/a/"))
    DayTotal.objects.create(day=1, bounces=0, views=2, views_with_links=0, views_with_learned_links=0)
    for name in "collect", "check", "mine":
        TaskLease.objects.create(name=name, finished=time.time())
    now = timezone.now()
    run = Run.objects.create(started=now, finished=now, counts={"visits": 1200, "stored_rules": 34})
    SiteRun.objects.create(run=run, max_transitive=1, fit={}, days=[[1, 1266]], unlinked=[], checkpoint={})
    State.invalidate_caches(generation=run.id)
    return run


def test_healthy_site_exits_with_0(healthy_site):
    code, text = run_status()
    assert code == 0
    assert "34 rules in 1,266 visits" in text
    report = json.loads(run_status("--json")[1])
    assert report["status"] == "ok"
    assert report["figures"].items() >= {"pages": 2, "visits": 1200, "rules": 34, "live_visits": 0}.items()


def test_new_install_lists_missing_steps(db):
    levels = {problem.key: problem.level for problem in check_health().problems}
    assert levels == {"worker": "warning", "views": "waiting", "pages": "waiting", "run": "waiting"}
    code, text = run_status()
    assert code == 1
    assert "recommender_mine --every" in text


def test_missing_tables_report_migrate_command(db):
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE recommender_page RENAME TO elsewhere")
    assert get_only_problem()[:2] == ("tables", "error")
    assert "manage.py migrate" in run_status()[1]
    with pytest.raises(CommandError, match=r"manage\.py migrate"):
        call_command("recommender_export", "rules")


def test_invalid_setting_is_reported_as_json(configure):
    configure(CUONT=3)
    code, text = run_status("--json")
    assert code == 2
    assert json.loads(text)["findings"][0]["fix"] == "Rename it to 'COUNT'."


def test_silenced_checks_are_omitted(healthy_site, settings):
    settings.MIDDLEWARE = settings.MIDDLEWARE[::-1]
    assert get_only_problem()[:2] == ("setup", "error")
    settings.SILENCED_SYSTEM_CHECKS = ["recommender.E007"]
    assert check_health().level == "ok"


class UrlsWithCustomAdmin:
    urlpatterns = [
        path("admin/", AdminSite("custom").urls),
        path("recommender/", include("recommender.urls")),
    ]


def test_missing_dashboard_is_reported(healthy_site, settings):
    settings.ROOT_URLCONF = UrlsWithCustomAdmin
    assert "recommender.W015" in get_only_problem()[2]


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize(("hours", "level", "age"), [(2.5, "warning", "2 hours"), (170, "error", "1 week")])
def test_stopped_worker_is_reported(healthy_site, settings, use_tz, hours, level, age):
    settings.USE_TZ = use_tz
    TaskLease.objects.update(finished=time.time() - hours * 3600)
    key, actual_level, message = get_only_problem()
    assert (key, actual_level) == ("worker", level)
    assert f"for {age}" in message
    assert "250,000" in message


def test_worker_error_is_reported(healthy_site):
    TaskLease.objects.filter(name="check").update(error="ValueError: no")
    assert get_only_problem() == ("worker", "error", "The worker could not crawl pages: ValueError: no.")


@pytest.mark.parametrize(
    "url",
    [
        "redis://:s3cret%21@127.0.0.1:{closed}/1",
        "redis://nobody:s3cret@127.0.0.1:{open}/1",
        "redis://127.0.0.1:{open}/1?password=s3cret",
        "redis://127.0.0.1:{open}/99",
        "redis://127.0.0.1:{open}/1?pasword=s3cret",
    ],
)
def test_invalid_redis_url_is_reported_without_password(healthy_site, configure, redis_server, url):
    configure(REDIS_URL=url.format(closed=find_free_port(), open=redis_server.port))
    code, text = run_status()
    assert code == 2
    assert "Redis at 127.0.0.1:" in text
    assert "REDIS_URL" in text
    assert "s3cret" not in text


def test_password_in_error_message_is_redacted(healthy_site, configure, redis_server):
    configure(REDIS_URL=f"redis://:s3cret%21@127.0.0.1:{redis_server.port}")
    TaskLease.objects.filter(name="collect").update(error="unknown command AUTH, with args s3cret!")
    assert "with args ***" in run_status()[1]


def test_valid_redis_url_exits_with_0(healthy_site, configure, redis_url):
    configure(REDIS_URL=redis_url)
    assert run_status()[0] == 0


def test_home_page_failure_reports_cause(healthy_site):
    CrawlState.objects.create(site="", origin="https://example.org", home_error="It answered 503")
    Page.objects.update(status=Status.HIDDEN)
    home, pages = check_health().problems
    assert home.message == "The home page of https://example.org cannot be crawled: It answered 503."
    assert (pages.key, pages.level) == ("pages", "error")


def test_trusted_site_needs_no_public_home_page(healthy_site):
    CrawlState.objects.create(site="", origin="https://example.org", home_error="It needs a login")
    Page.objects.update(status=Status.TRUSTED)
    assert check_health().level == "ok"


def test_single_recommendable_page_is_an_error(healthy_site):
    Page.objects.filter(path="/a/").update(status=Status.UNFOUND)
    assert get_only_problem() == ("pages", "error", "The crawler found only one public page.")


@pytest.mark.parametrize(("error", "cause"), [("MemoryError", "MemoryError"), ("", "worker was stopped")])
def test_failed_or_interrupted_run_is_an_error(healthy_site, error, cause):
    Run.objects.create(started=timezone.now(), finished=timezone.now() if error else None, error=error)
    key, level, message = get_only_problem()
    assert (key, level) == ("run", "error")
    assert cause in message
    assert "still being served" in message


def test_run_in_progress_is_ok(healthy_site):
    Run.objects.create(started=timezone.now())
    TaskLease.objects.filter(name="mine").update(expires=time.time() + 30)
    assert check_health().level == "ok"


def test_run_limit_notice_is_a_warning(healthy_site):
    Run.objects.update(notice="Too many trails.")
    assert get_only_problem() == ("run", "warning", "The last run reached a limit. Too many trails.")


def test_error_warning_expires_after_15_minutes(healthy_site):
    ErrorCounter.objects.create(kind="redis", count=7, last=timezone.now(), message="TimeoutError")
    assert "7 so far" in get_only_problem()[2]
    ErrorCounter.objects.update(last=timezone.now() - timedelta(minutes=16))
    assert (check_health().level, check_health().figures["faults"]) == ("ok", 7)


def test_disabled_recommendations_are_a_warning(healthy_site):
    State.invalidate_caches(enabled=False)
    assert get_only_problem()[:2] == ("switch", "warning")
