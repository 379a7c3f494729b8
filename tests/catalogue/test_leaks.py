"""From real page views to the links that another visitor gets."""

from django.contrib.auth.decorators import login_required
from django.core.management import call_command
from django.http import HttpResponse

from recommender import recommend_for
from recommender.models.pages import Page
from tests.browsers import create_browser_client
from tests.catalogue.conftest import build_html, get_requested_paths


def test_no_login_only_page_secret_link_or_personal_title_reaches_another_visitor(
    site, advance_clock, admin_user
):
    site["/"] = build_html("Home", "/a/", "/members/", "/hello/")
    site["/a/"], site["/share/s3cret/"] = build_html("A"), build_html("Wish list")
    site["/members/"] = login_required(lambda request: HttpResponse(build_html("Members")))
    site["/hello/"] = lambda request: build_html(f"Hello {request.user.username or 'there'}")
    for _ in range(5):
        member = create_browser_client()
        member.force_login(admin_user)
        for path in ("/a/", "/share/s3cret/", "/members/", "/hello/"):
            assert member.get(path).status_code == 200
    request_count = len(get_requested_paths())
    advance_clock(3600)
    call_command("recommender_mine")
    assert Page.objects.get(title="/share/<str:token>/").visits > 0
    assert "/share/s3cret/" not in get_requested_paths()[request_count:]
    links = {link.url: link.title for link in recommend_for(["/a/"], count=50)}
    assert links == {"/": "Home", "/hello/": "Hello there"}
