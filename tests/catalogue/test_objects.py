"""The object behind a page, and what saving or deleting it does. Groups stand in for a host's model."""

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.contrib.auth.models import Group, Permission
from django.contrib.sessions.models import Session
from django.db import connection, transaction
from django.db.models.signals import post_delete, post_save
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.template import engines
from django.template.response import TemplateResponse
from django.urls import path, reverse

from demo_site.servers import wait_until
from recommender import recommend_for
from recommender.capture import background, object_changes
from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.models.pages import Page, get_object_key
from tests.catalogue.conftest import get_page, get_recommendable_paths

TEMPLATE_SOURCE = "<title>{{ group.name }}</title><h1>{{ group.name }}</h1>{% load recommender %}"
cached_groups = {}


def get_public_group(pk):
    return get_object_or_404(Group.objects.exclude(name__startswith="Hidden"), pk=pk)


def show_home(request):
    names = "template_response", "render", "cached", "edit"
    urls = (reverse(name, args=[group.pk]) for group in Group.objects.all() for name in names)
    return HttpResponse("<title>Home</title>" + "".join(f'<a href="{url}">{url}</a>' for url in urls))


def show_with_template_response(request, pk):
    context = {"first": Group.objects.first(), "group": get_public_group(pk)}
    return TemplateResponse(request, engines["django"].from_string(TEMPLATE_SOURCE), context)


def show_with_render(request, pk):
    return HttpResponse(
        engines["django"].from_string(TEMPLATE_SOURCE).render({"group": get_public_group(pk)}, request)
    )


def show_cached(request, pk):
    template = engines["django"].from_string(TEMPLATE_SOURCE + "{% recommendations %}")
    return HttpResponse(template.render({"group": cached_groups[pk]}, request))


urlpatterns = i18n_patterns(
    path("", show_home),
    path("a/<int:pk>/", show_with_template_response, name="template_response"),
    path("b/<int:pk>/", show_with_render, name="render"),
    path("c/<int:pk>/", show_cached, name="cached"),
    path("a/<int:pk>/edit/", show_with_render, name="edit"),
)


@pytest.fixture
def group(db, settings):
    settings.ROOT_URLCONF, settings.LANGUAGE_CODE = __name__, "en"
    settings.LANGUAGES = [("en", "English"), ("de", "German")]
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.locale.LocaleMiddleware"]
    groups = [Group.objects.create(name=name) for name in ("Tides", "Waders")]
    cached_groups.update({each.pk: each for each in groups})
    return groups[1]


@pytest.fixture
def crawled_group(group, monkeypatch):
    monkeypatch.setattr(Group, "get_absolute_url", lambda self: reverse("render", args=[self.pk]), False)
    run_crawl_cycle()
    # Serving a list makes this process watch the catalogue's models.
    recommend_for([])
    return group


def get_paths(instance):
    return set(Page.objects.filter_by_object_keys([get_object_key(instance)]).values_list("path", flat=True))


@pytest.mark.parametrize(("name", "section"), [("template_response", "a"), ("render", "b"), ("cached", "c")])
def test_object_is_the_instance_whose_url_is_the_pages(group, monkeypatch, name, section):
    monkeypatch.setattr(Group, "get_absolute_url", lambda self: reverse(name, args=[self.pk]), False)
    run_crawl_cycle()
    paths = {f"/{language}/{section}/{group.pk}/" for language in ("en", "de")}
    assert get_paths(group) == paths
    pages = list(map(get_page, paths))
    assert {page.translation_group for page in pages} == {min(page.id for page in pages)}


def test_object_without_a_url_is_found_by_the_end_of_the_path(group):
    run_crawl_cycle()
    assert get_paths(group) == {
        f"/{code}/{section}/{group.pk}/" for code in ("en", "de") for section in "abc"
    }


def test_deleted_object_is_hidden_in_every_language_before_any_crawl(
    crawled_group, django_capture_on_commit_callbacks
):
    paths = get_paths(crawled_group)
    before = get_recommendable_paths()
    assert paths < before
    with django_capture_on_commit_callbacks(execute=True):
        Group.objects.filter(pk=crawled_group.pk).delete()
    assert get_recommendable_paths() == before - paths


@pytest.mark.parametrize(("name", "status"), [("Gulls", "public"), ("Hidden waders", "hidden")])
def test_saved_object_is_crawled_in_the_next_cycle(
    crawled_group, django_capture_on_commit_callbacks, name, status
):
    crawled_group.name = name
    with django_capture_on_commit_callbacks(execute=True):
        crawled_group.save()
    assert run_crawl_cycle() == 2
    pages = Page.objects.filter_by_object_keys([get_object_key(crawled_group)])
    assert [page.status for page in pages] == [status] * 2
    assert status == "hidden" or {page.title for page in pages} == {name}


def test_rolled_back_delete_changes_nothing(crawled_group, django_capture_on_commit_callbacks):
    before = get_recommendable_paths()
    with django_capture_on_commit_callbacks(execute=True), transaction.atomic():
        crawled_group.delete()
        transaction.set_rollback(True)
    assert get_recommendable_paths() == before


def test_other_models_are_not_watched(crawled_group):
    assert post_delete.has_listeners(Group)
    # No test catalogues these models. A model stays watched for the life of the process.
    assert not any(map(post_delete.has_listeners, [Session, Permission, Group.permissions.through]))


def test_save_succeeds_while_the_catalogue_fails(crawled_group, django_capture_on_commit_callbacks):
    def raise_on_catalogue_query(execute, sql, *arguments):
        return execute(sql.replace("recommender_page", "missing_table"), *arguments)

    crawled_group.name = "Gulls"
    with (
        connection.execute_wrapper(raise_on_catalogue_query),
        django_capture_on_commit_callbacks(execute=True),
    ):
        crawled_group.save()
    assert Group.objects.filter(name="Gulls").exists()


@pytest.mark.django_db(transaction=True)
def test_save_adds_no_query_to_the_callers_thread(crawled_group, monkeypatch, django_assert_num_queries):
    monkeypatch.setattr(background, "is_inline", lambda: False)
    with django_assert_num_queries(1):
        crawled_group.save()
    wait_until(lambda: Page.objects.filter(needs_recrawl=True).count() == 2)
    wait_until(lambda: not object_changes._change_buffer._worker._is_active)


@pytest.mark.django_db(transaction=True)
def test_save_that_a_crawl_discards_schedules_no_crawl(crawled_group, monkeypatch):
    def count_page_view(group):
        group.save()
        return reverse("render", args=[group.pk])

    monkeypatch.setattr(Group, "get_absolute_url", count_page_view)
    monkeypatch.setattr(background, "is_inline", lambda: False)
    run_crawl_cycle(again=True)
    object_changes._change_buffer.flush()
    wait_until(lambda: not object_changes._change_buffer._worker._is_active)
    assert run_crawl_cycle() == 0


def test_signal_that_the_host_sends_needs_only_the_instance(
    crawled_group, django_capture_on_commit_callbacks
):
    with django_capture_on_commit_callbacks(execute=True):
        post_save.send(Group, instance=crawled_group)
    assert run_crawl_cycle() == 2


def test_default_language_is_crawled_first(group):
    run_crawl_cycle()
    paths = Page.objects.filter(depth=1).order_by("crawled_at").values_list("path", flat=True)
    assert [path[:4] for path in paths] == ["/en/"] * 8 + ["/de/"] * 8


def test_regions_with_their_own_prefix_do_not_recommend_each_other(group, settings):
    settings.LANGUAGES = [("en", "English"), ("en-gb", "British English")]
    run_crawl_cycle()
    for prefix in "/en/", "/en-gb/":
        links = recommend_for([f"{prefix}a/{group.pk}/"], 50, within="/b/")
        assert [link.url.startswith(prefix) for link in links] == [True, True]
