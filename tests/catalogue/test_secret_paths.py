"""Paths that may contain a secret are stored only as digests, until the crawler finds them."""

import base64
import random
import uuid
from io import StringIO
from types import ModuleType

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.core.management import call_command
from django.urls import include, path

from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.catalogue.pages import get_or_create_page_ids
from recommender.catalogue.secret_paths import find_secret_routes, is_masked
from recommender.catalogue.url_patterns import NO_ROUTE
from recommender.models.pages import CrawlState, Page
from tests.catalogue.conftest import (
    build_html,
    get_page,
    get_recommendable_paths,
)
from tests.catalogue.urls import serve_page


def get_stored_path(path):
    """Store a visited `path`, and return it, or its route if it is masked."""
    page = Page.objects.get(pk=get_or_create_page_ids("", [path])[path])
    return page.title if is_masked(page.path) else page.path


@pytest.mark.parametrize(
    ("path", "is_secret"),
    [
        ("/accounts/reset/MQ/cxyz12-0123456789abcdef0123456789abcdef/", True),
        ("/newsletter/unsubscribe/alice/", True),
        ("/people/alice@example.com/", True),
        ("/files/?token=abc", True),
        ("/newsletter/unsubscribe/", False),
        ("/blog/how-to-reset-a-router/comments/", False),
        ("/wiki/Tides_of_the_North_Sea", False),
        ("/catalogue/the-shellcoders-handbook_209/", False),
        ("/2027/01/caf%C3%A9-cr%C3%A8me-br%C3%BBl%C3%A9e/", False),
    ],
)
def test_token_is_detected_whatever_its_route(site, path, is_secret):
    assert bool(find_secret_routes([path], ())) == is_secret


@pytest.mark.parametrize("is_crawled_first", [False, True])
def test_unreachable_path_is_masked_unless_its_route_is_public_or_constant(site, settings, is_crawled_first):
    settings.LANGUAGES = [("en", "English"), ("de", "German")]
    settings.ROOT_URLCONF = module = ModuleType("routes")
    module.urlpatterns = [
        path("", serve_page),
        path("landing/", serve_page, {"campaign": "spring"}),
        path("blog/<slug:slug>/", serve_page),
        path("<code>/", include([path("edit/", serve_page)])),
        *i18n_patterns(path("s/<code>/", serve_page), path("agb/", serve_page)),
    ]
    site.update({"/": build_html("Home", "/blog/linked/"), "*": build_html("Any")})
    expected_paths = {name: name for name in ("/landing/", "/blog/orphan/", "/de/agb/")}
    expected_paths |= {"/abc/edit/": "/<code>/edit/", "/de/s/abc/": "/de/s/<code>/", "/old/abc": NO_ROUTE}
    if not is_crawled_first:
        get_or_create_page_ids("", expected_paths)
    run_crawl_cycle()
    assert {name: get_stored_path(name) for name in expected_paths} == expected_paths
    assert "abc" not in str(list(Page.objects.exclude(path__contains="#").values()))


@pytest.mark.parametrize("is_upgrade", [False, True])
def test_orphan_stays_whole_if_its_route_is_found_public_in_a_later_cycle(site, settings, is_upgrade):
    settings.ROOT_URLCONF = module = ModuleType("routes")
    module.urlpatterns = [path(route, serve_page) for route in ("", "blog/<slug>/", "s/<code>/")]
    site.update({"/": build_html("Home", "/blog/linked/"), "*": build_html("Any")})
    if is_upgrade:
        run_crawl_cycle()
        CrawlState.objects.update(public_routes=[], policy_digests={}, home_crawled_at=0)
        Page.objects.exclude(due_at=None).update(due_at=0)
    ids = get_or_create_page_ids("", ["/blog/orphan/", "/s/abc/"])
    # This cycle has time only for the home page.
    run_crawl_cycle(seconds=0)
    run_crawl_cycle()
    assert Page.objects.get(pk=ids["/blog/orphan/"]).path == "/blog/orphan/"
    assert is_masked(Page.objects.get(pk=ids["/s/abc/"]).path)


def test_random_tokens_are_masked(site):
    generator = random.Random(0)
    values = [generator.randbytes(16) for _ in range(300)]
    tokens = [token for value in values for token in (value.hex(), uuid.UUID(bytes=value))]
    tokens += [base64.urlsafe_b64encode(value).decode().rstrip("=") for value in values]
    assert len(find_secret_routes([f"/x/{token}/" for token in tokens], ())) == len(tokens)


def test_imported_token_is_neither_stored_nor_exported_and_a_real_page_keeps_its_visits(site, tmp_path):
    token, real_path = "k3J9x2mQ7pL5w8Zr", "/videos/a1B2c3D4e5F6/"
    rows = "".join(f"{number},/a/\n{number},{real_path}\n{number},/x/{token}/\n" for number in range(3))
    (file := tmp_path / "visits.csv").write_text(f"visit,path\n{rows}")
    call_command("recommender_import", file, verbosity=0)
    assert Page.objects.filter(path__contains="<secret>").count() == 2
    site.update(
        {"/": build_html("Home", "/a/", real_path), "/a/": build_html("A"), real_path: build_html("V")}
    )
    call_command("recommender_mine", verbosity=0)
    call_command("recommender_export", "visits", stdout=(export := StringIO()))
    assert (get_page(real_path).visits, get_page(real_path).status) == (3, "public")
    assert token not in export.getvalue() + str(list(Page.objects.values()))
    assert export.getvalue().count(real_path) == 3


def test_masked_path_is_never_trusted_until_a_visit_names_it_again(site, configure):
    path = "/lessons/a1B2c3D4e5F6/"
    ids = get_or_create_page_ids("", [path])
    assert get_or_create_page_ids("", [], [path]) == ids
    configure(TRUSTED=["^/lessons/"])
    run_crawl_cycle()
    assert get_recommendable_paths() == set()
    assert get_or_create_page_ids("", [path]) == ids
    assert get_recommendable_paths() == {path}


def test_unmasked_path_from_an_earlier_version_is_masked_in_the_first_cycle(site):
    page = Page.objects.create(path="/unsubscribe/alice/", added_at=1)
    run_crawl_cycle()
    assert "alice" not in Page.objects.get(pk=page.pk).path
    assert get_or_create_page_ids("", [page.path]) == {page.path: page.pk}
