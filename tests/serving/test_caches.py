import gzip

import pytest
from django.test import Client, RequestFactory
from django.utils.http import http_date
from django.views.decorators.cache import cache_page

from recommender.models.pages import Page, Status
from recommender.models.state import State
from tests.browsers import create_browser_client
from tests.serving import site
from tests.serving.conftest import (
    add_page,
    collect_paths,
    finish_visits,
    get_letters,
    get_script_state,
    get_tokens,
    post_report,
)

pytestmark = pytest.mark.usefixtures("letters")


def create_client_after(path):
    client = create_browser_client()
    client.get(path)
    return client


def test_cache_page_keeps_hits_and_script_personalizes(each_backend):
    first_client, second_client = create_client_after("/A/"), create_client_after("/H/")
    pages = [client.get("/cached/") for client in (first_client, second_client, create_browser_client())]
    assert site.rendered_paths.count("/cached/") == 1
    assert [(get_letters(page), get_script_state(page), bool(page.cookies)) for page in pages] == [
        ("AB", "todo", False)
    ] * 3
    responses = [
        post_report(client, path="/cached/", slots=get_tokens(pages[0]))
        for client in (first_client, second_client)
    ]
    assert [get_letters(response.json()["slots"][0]) for response in responses] == ["DE", "CD"]
    assert "no-store" in responses[0]["Cache-Control"]
    assert [get_letters(client.get("/G/")) for client in (first_client, second_client)] == ["FH", "EF"]
    assert collect_paths() == [["/A/", "/cached/", "/G/"], ["/H/", "/cached/", "/G/"]]


def test_site_cache_keeps_hits_when_pages_vary_on_cookie(settings):
    recommender_middleware, *other_middleware = settings.MIDDLEWARE
    cache = "django.middleware.cache."
    settings.MIDDLEWARE = [
        recommender_middleware,
        cache + "UpdateCacheMiddleware",
        *other_middleware,
        cache + "FetchFromCacheMiddleware",
    ]
    for _ in range(5):
        client = create_browser_client()
        post_report(client, path="/A/")
        response = client.get("/user/")
        assert (get_letters(response), response["Vary"], bool(response.cookies)) == ("AB", "Cookie", False)
    assert site.rendered_paths == ["/user/"]


def test_cached_fragment_is_personal_and_current():
    assert [
        get_letters(client.get("/fragment/"))
        for client in (create_client_after("/A/"), create_client_after("/H/"))
    ] == ["DE", "CD"]
    add_page("/A/", status=Status.HIDDEN)
    State.invalidate_caches()
    assert get_letters(Client(HTTP_HOST="localhost").get("/fragment/")) == "BC"


def test_recommend_disables_every_cache():
    responses = [client.get("/view/") for client in (create_client_after("/A/"), create_client_after("/H/"))]
    assert [(get_letters(response), response["Cache-Control"]) for response in responses] == [
        ("DE", "private"),
        ("CD", "private"),
    ]
    assert [len(visit.steps[1].shown) for visit in finish_visits()] == [2, 2]


@pytest.mark.parametrize(
    ("name", "value", "is_shared"),
    [
        ("Cache-Control", "public", True),
        ("Cache-Control", "Max-Age=60", True),
        ("Cache-Control", "max-age=0, s-maxage=60", True),
        ("Cache-Control", 'private="Set-Cookie", max-age=60', True),
        ("Expires", http_date(2**32), True),
        ("CDN-Cache-Control", "max-age=60", True),
        ("Surrogate-Control", "max-age=60", True),
        ("X-Accel-Expires", "60", True),
        ("CDN-Cache-Control", "s-maxage=600", True),
        ("Vercel-CDN-Cache-Control", "s-maxage=600", True),
        ("Netlify-CDN-Cache-Control", "public, durable", True),
        ("Edge-Control", "!no-store, cache-maxage=10m", True),
        ("Surrogate-Control", 'content="ESI/1.0"', True),
        ("Edge-Control", "no-store", False),
        ("CDN-Cache-Control", "private", False),
        ("Cache-Control", "private, max-age=60", False),
        ("Cache-Control", "max-age=0", False),
        ("Cache-Control", "no-store", False),
        ("Expires", "0", False),
        ("X-Accel-Expires", "0", False),
    ],
)
def test_shared_response_is_unchanged(name, value, is_shared):
    headers = {f"x-response-{name}": value}
    original = Client(HTTP_HOST="localhost").get("/H/", headers=headers)
    new_visitor_response, returning_visitor_response = (
        client.get("/H/", headers=headers) for client in (create_browser_client(), create_client_after("/A/"))
    )
    if is_shared:
        for response in new_visitor_response, returning_visitor_response:
            assert (response.headers, response.content) == (original.headers, original.content)
            assert not response.cookies
    else:
        expected_state = "todo" if "max-age=60" in value else "seen"
        assert (
            get_letters(returning_visitor_response),
            get_script_state(returning_visitor_response),
            bool(new_visitor_response.cookies),
        ) == ("DE", expected_state, True)
        assert "private" in returning_visitor_response["Cache-Control"]


def test_gzip_etag_and_content_length_stay_correct(settings):
    recommender_middleware, *other_middleware = settings.MIDDLEWARE
    inner_middleware = [
        "django.middleware.gzip.GZipMiddleware",
        "django.middleware.http.ConditionalGetMiddleware",
    ]
    settings.MIDDLEWARE = [recommender_middleware, *inner_middleware, *other_middleware]
    add_page("/D/", title="A much longer title, in €")
    response = create_client_after("/A/").get("/H/", headers={"accept-encoding": "gzip"})
    assert get_letters(gzip.decompress(response.content)) == "DE"
    assert int(response["Content-Length"]) == len(response.content)
    assert "ETag" not in response
    etags = [create_browser_client(dnt="1").get("/H/")["ETag"] for _ in range(2)]
    assert etags[0] == etags[1]


def test_streams_and_other_encodings_are_left_to_the_script():
    client = create_client_after("/A/")
    bodies = client.get("/stream/").getvalue(), gzip.decompress(client.get("/encoded/").content[::-1])
    assert [(get_letters(body), get_script_state(body)) for body in bodies] == [("AB", "todo")] * 2
    assert collect_paths() == [["/A/", "/stream/", "/encoded/"]]


def test_script_skips_errors_and_posts_but_reports_prefetched_pages():
    assert (
        get_script_state(create_browser_client().get("/gone/"))
        == get_script_state(create_browser_client().post("/A/"))
        == "seen"
    )
    assert get_script_state(create_browser_client(purpose="prefetch").get("/A/")) == "todo"


def test_cookie_moves_to_endpoint_when_proxy_varies_on_cookie():
    client = create_client_after("/A/")
    page = client.get("/public/", headers={"x-response-vary": "Cookie"})
    assert (get_script_state(page), get_script_state(client.get("/public/"))) == ("vary", "todo")
    cookies = post_report(client, path="/public/", slots=get_tokens(page), vary=True).cookies
    assert (cookies["recommender_script"]["path"], cookies["recommender"]["max-age"]) == (
        "/recommender/links/",
        0,
    )
    post_report(client, path="/B/")
    assert collect_paths() == [["/A/", "/public/", "/B/"]]


def test_endpoint_needs_no_login_or_csrf_token(settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    client = create_browser_client()
    client.handler.enforce_csrf_checks = True
    first, second = (post_report(client, path=path, count=2).json()["links"] for path in ("/A/?utm=1", "/B/"))
    assert [link["url"] for link in first + second] == ["/B/", "/C/", "/D/", "/E/"]
    assert first[0].keys() == {"url", "title", "score", "reason", "description", "image"}
    assert collect_paths() == [["/A/", "/B/"]]


def test_endpoint_neither_discloses_nor_creates_pages(configure):
    configure(TRUSTED=["^/members/"])
    add_page("/A/", status=Status.HIDDEN)
    client = create_browser_client()
    assert (
        post_report(create_browser_client(), path="/A/").json()
        == post_report(create_browser_client(), path="/never/").json()
    )
    for path in "/B/", "/members/invented/", "/C/":
        post_report(client, path=path)
    finish_visits()
    assert not Page.objects.filter(path="/members/invented/", status=Status.TRUSTED).exists()
    assert post_report(client, path="/B/", slots=["forged:token", "é"]).json()["slots"] == [None, None]


def test_endpoint_does_not_record_after_opt_out():
    client = create_browser_client(sec_gpc="1")
    assert not post_report(client, path="/A/").cookies
    assert post_report(client, path="/B/", count=1).json()["links"][0]["url"] == "/A/"
    assert collect_paths() == []


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("{", 400),
        (b"\xff", 400),
        ("[" * 30_000, 400),
        ('{"path": "https://elsewhere.test/"}', 400),
        ('{"path": "/", "count": 51}', 400),
        ('{"path": "/", "count": -1}', 400),
        ('{"path": "/", "count": "2"}', 400),
        ('{"path": "/", "template": "admin/base.html"}', 400),
        ('{"path": "/", "slots": [1]}', 400),
        ('{"path": "/", "exclude": ["http://["]}', 400),
        ('{"path": "/\\u0000"}', 200),
        ('{"path": "/\\ud800"}', 400),
        (" " * 70_000, 413),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_endpoint_validates_body(body, status):
    assert create_browser_client().post("/recommender/links/", body, "application/json").status_code == status
    assert create_browser_client().post("/recommender/links/", body, "text/plain").status_code == 415


def test_click_counts_only_for_shown_link(each_backend):
    client = create_client_after("/A/")
    for target in "/B/", "/H/":
        assert post_report(client, path="/A/", click=target).status_code == 204
    client.get("/B/")
    client.get("/D/")
    client.get("/H/")
    # This click is reported after the view of its target.
    post_report(client, path="/B/", click="/D/")
    steps, ids = finish_visits()[0].steps, dict(Page.objects.values_list("path", "id"))
    assert [step.clicked for step in steps] == [{ids["/B/"]}, {ids["/D/"]}, set(), set()]
    assert [step.from_recommendation for step in steps] == [False, True, True, False]


def test_script_prefix_is_part_of_every_url(settings):
    from django.test.utils import override_script_prefix

    settings.FORCE_SCRIPT_NAME = "/shop"
    client = create_browser_client()
    with override_script_prefix("/shop"):
        assert b'data-endpoint="/shop/recommender/links/"' in client.get("/A/").content
        client.get("/admin/login/")
        client.get("/B/")
    assert collect_paths() == [["/shop/A/", "/shop/B/"]]


def test_recommend_disables_cache_page_through_wrapped_request():
    from rest_framework.request import Request

    cached = cache_page(60)(site.serve_recommend)
    for _ in range(2):
        cached(Request(RequestFactory().get("/A/", HTTP_HOST="localhost")))
    assert site.rendered_paths == ["/A/", "/A/"]


def test_fragment_links_belong_to_last_page():
    client = create_browser_client()
    client.get("/plain/")
    add_page("/H/", visits=9)
    State.invalidate_caches()
    assert get_letters(client.get("/view/", headers={"hx-request": "true"})) == "HA"
    assert get_letters(client.get("/C/")) == "BD"
    assert collect_paths() == [["/plain/", "/C/"]]


def test_headers_that_forbid_caching_are_kept():
    headers = {
        "X-Accel-Expires": "0",
        "CDN-Cache-Control": "no-store",
        "Surrogate-Control": 'no-store, content="ESI/1.0"',
    }
    response = create_browser_client().get(
        "/A/", headers={f"x-response-{name}": value for name, value in headers.items()}
    )
    assert {name: response[name] for name in headers} == headers


def test_varnish_gets_no_page_cookie():
    assert get_script_state(create_browser_client(x_varnish="7").get("/public/")) == "vary"


def test_uncached_page_does_not_duplicate_endpoint_visit():
    client = create_browser_client(referer="http://localhost/public/", sec_fetch_site="same-origin")
    post_report(client, path="/public/", vary=True)
    cookie_value = client.cookies.pop("recommender_script").value
    client.cookies.clear()
    assert get_script_state(client.get("/A/")) == "first"
    client.cookies["recommender_script"] = cookie_value
    assert post_report(client, path="/A/", slots=[]).cookies["recommender"]["max-age"] == 0
    assert collect_paths() == [["/public/", "/A/"]]


@pytest.mark.parametrize("header", ["via", "cdn-loop", "x-forwarded-for"])
def test_revalidation_by_a_proxy_sets_no_cookie(settings, header):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.http.ConditionalGetMiddleware"]
    headers = {header: "cdn", "x-response-cdn-cache-control": "s-maxage=600"}
    etag = create_browser_client().get("/H/", headers=headers)["ETag"]
    response = create_client_after("/A/").get("/H/", headers=headers | {"if-none-match": etag})
    assert (response.status_code, bool(response.cookies)) == (304, False)
    assert collect_paths() == [["/A/", "/H/"]]


@pytest.mark.parametrize("use_cookies", [True, False])
def test_shared_pages_that_load_concurrently_are_one_step_each(configure, use_cookies):
    configure(USE_COOKIES=use_cookies)
    client, paths = create_client_after("/A/"), ["/cached/", "/public/"]
    for path in paths:
        client.get(path)
    for path in paths:
        post_report(client, path=path, slots=[])
    post_report(client, path="/cached/", slots=[], type="back_forward")
    assert collect_paths() == [["/A/", *paths, "/cached/"]]


@pytest.mark.parametrize(("cache_control", "expected"), [("public, s-maxage=60", ""), ("no-cache", "H")])
def test_recommend_in_a_stream_is_personal_only_if_the_response_is_private(cache_control, expected):
    client = create_browser_client()
    client.get("/H/")
    assert get_letters(client.get("/history/", {"control": cache_control}).getvalue()) == expected


@pytest.mark.parametrize(
    ("cache_control", "state", "has_etag"),
    [("no-cache", "first", False), ("private, max-age=60", "todo", True)],
)
def test_browser_cannot_reuse_a_visits_first_page_for_a_later_visit(cache_control, state, has_etag):
    headers = {"x-template": "{% recommender_script %}", "x-response-etag": '"1"'}
    response = create_browser_client().get(
        "/A/", headers=headers | {"x-response-cache-control": cache_control}
    )
    assert (get_script_state(response), "ETag" in response) == (state, has_etag)


def test_error_page_reports_no_click_where_consent_is_needed(configure):
    configure(CONSENT=lambda request: False)
    assert get_script_state(create_browser_client().get("/gone/")) == "stop"
