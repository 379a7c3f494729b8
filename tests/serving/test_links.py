import asyncio
from datetime import timedelta
from types import SimpleNamespace

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group, User
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from django.template import TemplateDoesNotExist, engines
from django.template.loader import render_to_string
from django.test import AsyncClient
from django.utils import timezone

import recommender
from recommender import Link, database, recommend_for
from recommender.capture.cookies import VisitState
from recommender.models.overrides import Block, Pin
from recommender.models.pages import Host, Page, Status
from recommender.models.runs import RecommendationList
from recommender.path_patterns import matches_pattern
from recommender.serving.placeholders import Placeholder
from recommender.serving.query import build_query
from recommender.serving.rendering import LIST_TEMPLATE, render_links
from recommender.testing import fixed_links
from recommender.url_normalization import get_request_host
from tests.browsers import AGENT, create_browser_client
from tests.serving.conftest import (
    add_page,
    capture_statements,
    collect_paths,
    finish_visits,
    get_hrefs,
    get_letters,
    post_report,
    publish_letters,
    publish_rules,
    wait_for_index,
)

pytestmark = pytest.mark.django_db


def get_urls(*arguments, **options):
    return [link.url for link in recommend_for(*arguments, **options)]


def render_template(template, path="/A/", client=None):
    return (client or create_browser_client()).get(path, headers={"x-template": template})


def test_damping_matches_the_papers_example(configure):
    configure(DAMPING_PAGES=4)
    publish_rules({"/A/": {"/B/": 7 / 16, "/C/": 13 / 40, "/D/": 11 / 80}})
    links = recommend_for(["/A/"], shown=[[], ["/B/"], ["/C/"], ["/B/"]])
    assert [(link.url, link.damping) for link in links] == [("/C/", 0.5), ("/D/", 1), ("/B/", 3 / 16)]
    assert [link.score for link in links] == pytest.approx([13 / 80, 11 / 80, 21 / 256])


def test_lists_omit_read_and_previous_links(each_backend, letters):
    client = create_browser_client()
    lists = [get_letters(client.get(f"/{letter}/")) for letter in "ABBCA"]
    assert lists == ["BC", "DE", "DE", "FG", "HD"]
    assert get_urls(["/A/", "/B/", "/C/", "/A/"], 2, [["/F/", "/G/"], ["/D/", "/E/"], ["/B/", "/C/"]]) == [
        "/H/",
        "/D/",
    ]


def test_two_tags_are_damped_as_one_list(letters):
    client = create_browser_client()
    assert (
        get_letters(
            render_template("{% recommendations count=1 %}{% recommendations count=3 %}", client=client)
        )
        == "BCDE"
    )
    assert get_letters(client.get("/H/")) == "FG"
    assert [position for _, position, _ in finish_visits()[0].steps[0].shown] == [0, 0, 1, 2]


def test_untagged_page_is_a_step_with_an_empty_list(letters):
    client = create_browser_client()
    client.get("/A/")
    client.get("/plain/")
    assert get_letters(render_template("{% recommendations count=6 %}", "/H/", client)) == "DEFGBC"


def test_popular_pages_fill_a_short_list():
    publish_rules({"/A/": {"/B/": 0.02}})
    for path, visits in ("/C/", 5), ("/D/", 9), ("/E/", 7):
        add_page(path, visits=visits)
    links = recommend_for(["/A/"], shown=[["/E/"]])
    assert [(link.url, link.reason) for link in links[1:]] == [("/D/", "Popular"), ("/C/", "Popular")]
    assert links[0].score > links[1].score > links[2].score > 0


def test_empty_list_renders_no_markup():
    assert b"<ul" not in create_browser_client().get("/A/").content


@pytest.mark.parametrize("path", ["/async/", "/H/"])
def test_asgi_serves_sync_and_async_views(background_threads, each_backend, path, template_directory):
    (template_directory / "orm.html").write_text(
        '{% for link in links %}<a href="{{ link.url }}">{% endfor %}'
    )
    publish_letters()
    wait_for_index()

    async def request_two_pages():
        client, headers = AsyncClient(), {"user-agent": AGENT}
        await client.get("/A/", headers=headers)
        template_header = {"x-template": '{% recommendations count=2 template="orm.html" %}'}
        return await client.get(path, headers=headers | template_header)

    assert get_letters(async_to_sync(request_two_pages)()) == "DE"
    assert collect_paths() == [["/A/", path]]


@pytest.mark.parametrize("name", ["missing.html", "invalid.html"])
def test_list_template_error_does_not_fail_an_asgi_request(background_threads, template_directory, name):
    (template_directory / "invalid.html").write_text("{% endfor %}")
    publish_letters()
    wait_for_index()
    headers = {"user-agent": AGENT, "x-template": f'{{% recommendations template="{name}" %}}'}
    assert async_to_sync(AsyncClient().get)("/H/", headers=headers).status_code == 200


def test_default_list_template_gets_each_requests_origin(letters, template_directory, monkeypatch):
    (template_directory / "origin.html").write_text("[{{ request.build_absolute_uri }}]")
    # Reuse the rendered default list, as in production.
    monkeypatch.setattr("recommender.serving.tags.background", SimpleNamespace(is_inline=lambda: False))
    for host in "localhost:8001", "localhost":
        headers = {"host": host, "x-template": '{% recommendations template="origin.html" %}'}
        assert (
            f"[https://{host}/]" in create_browser_client().get("/public/", headers=headers, secure=True).text
        )


def test_titles_are_escaped_and_fast_path_equals_template():
    links = [Link('/a/?x=1&y="2"', "<script>'é'</script>"), Link("/b/", "{0} \0")]
    fast_html = render_links(Placeholder(build_query(), LIST_TEMPLATE, "en"), links)
    assert fast_html == render_to_string(LIST_TEMPLATE, {"links": links})
    assert "<script>" not in fast_html
    assert fast_html.startswith('<div class="recommendations" role="navigation" aria-label=')


def test_host_can_override_list_template_and_include_the_tag(letters, template_directory):
    (template_directory / "recommender").mkdir()
    (template_directory / LIST_TEMPLATE).write_text("{% for link in links %}[{{ link.url }}]{% endfor %}")
    (template_directory / "part.html").write_text("{% load recommender %}{% recommendations count=2 %}")
    client = create_browser_client()
    client.get("/A/")
    assert b"[/D/][/E/]" in render_template('{% include "part.html" only %}', "/B/", client).content


def test_cards_show_image_description_and_reason(letters):
    add_page("/B/", title="Bees", image="/bee.png", description="All <about> bees")
    body = render_template('{% recommendations count=1 template="recommender/cards.html" %}').content.decode()
    for part in 'src="/bee.png"', ">Bees</a>", "All &lt;about&gt; bees", "Often viewed together":
        assert part in body


def test_within_and_exclude_apply_before_truncation(letters):
    for number in range(300):
        add_page(f"/any/{number}/", visits=100)
    for name, visits in ("a", 1), ("b", 3), ("c", 2):
        add_page(f"/blog/{name}/", visits=visits)
    assert get_hrefs(render_template('{% recommendations count=2 within="/blog/" exclude="/blog/b/" %}')) == [
        "/blog/c/",
        "/blog/a/",
    ]
    assert get_urls(["/A/"], 2, exclude=["/B/", Link("/C/", ""), "https://example.com/D/?x"]) == [
        "/E/",
        "/F/",
    ]
    assert get_urls(["/A/"], 1, within="/any/", exclude="/any/*") == []
    assert get_urls(["/A/"], 1, exclude="*B*") == ["/C/"]
    with pytest.raises(ValueError, match="start with a slash"):
        get_urls(["/A/"], exclude="B/")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [('template="no.html"', TemplateDoesNotExist), ('count="x"', ValueError), ('within="blog"', ValueError)],
)
def test_tag_error_raises_only_under_debug(letters, settings, arguments, error):
    response = render_template(f"{{% recommendations {arguments} %}}")
    assert (response.status_code, get_hrefs(response)) == (200, [])
    settings.DEBUG = True
    with pytest.raises(error):
        render_template(f"{{% recommendations {arguments} %}}")


def test_missing_request_error_names_the_fix(settings):
    settings.DEBUG = True
    with pytest.raises(ImproperlyConfigured, match=r"render\(request"):
        engines["django"].from_string("{% load recommender %}{% recommendations %}").render({})


def test_jinja_has_the_same_tags(letters, settings, rf):
    options = {"extensions": ["recommender.jinja.Recommender"]}
    jinja = {"BACKEND": "django.template.backends.jinja2.Jinja2", "OPTIONS": options}
    settings.TEMPLATES = [*settings.TEMPLATES, jinja]
    page = engines["jinja2"].from_string("{{ recommendations(count=2) }}{{ trail() }}")
    assert get_letters(page.render({}, rf.get("/A/", HTTP_HOST="localhost"))) == "BC"


def test_trail_ends_before_hidden_page(letters):
    ids = [Page.objects.get(path=f"/{letter}/").id for letter in "ADCEF"]
    RecommendationList.objects.create(
        page=ids[0], kind="trail", first_generation=1, data=database.pack_integers(ids[1:])
    )
    add_page("/E/", status=Status.HIDDEN)
    client = create_browser_client()
    assert get_letters(render_template("{% trail %}", client=client)) == "DC"
    post_report(client, path="/A/", click="/D/")
    assert get_letters(client.get("/D/")) == "BC"
    first, second = finish_visits()[0].steps
    assert ([reason for *_, reason in first.shown], second.from_recommendation) == (["trail", "trail"], True)


def test_unrecommendable_pages_are_omitted(letters, configure):
    add_page("/B/", status=Status.HIDDEN)
    add_page("/C/", navigation=True)
    add_page("/D/", status=Status.TRUSTED)
    Block.objects.create(pattern="/E*")
    configure(EXCLUDE=["^/F/"])
    assert get_urls(["/A/"], 2) == ["/G/", "/H/"]


def test_active_pin_is_first_and_undamped(letters):
    day = timedelta(days=1)
    add_page("/H/", navigation=True)
    add_page("/G/", status=Status.HIDDEN)
    Pin.objects.create(pattern="/*", target="/H/", starts=timezone.now() - day, ends=timezone.now() + day)
    Pin.objects.create(pattern="/*", target="/G/")
    Pin.objects.create(pattern="/*", target="/F/", starts=timezone.now() + day)
    Pin.objects.create(pattern="/*", target="/E/", ends=timezone.now() - day)
    Pin.objects.create(pattern="/blog/*", target="/D/")
    client = create_browser_client()
    assert [get_letters(client.get(f"/{letter}/")) for letter in "ABH"] == ["HB", "HC", "DE"]
    assert recommend_for(["/A/"])[0].reason == "Featured"


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("/a/b/", True), ("/a/", False), ("/a/*", True), ("*/b/", True), ("/*a*b*/", True), ("/a/b*b/", False)],
)
def test_wildcard_patterns(pattern, expected):
    assert matches_pattern(pattern, "/a/b/") is expected


def test_merged_path_resolves_to_canonical_page(letters):
    add_page("/old/", status=Status.MERGED, merged_into=Page.objects.get(path="/B/").id)
    assert get_urls(["/old/"], 2) == ["/A/", "/C/"]


def test_list_is_limited_to_one_language(letters, settings):
    for letter, language in zip("ABCDE", ["en", "fr", "en", "", "fr"], strict=True):
        add_page(f"/{letter}/", language=language)
    assert get_urls(["/A/"], 3) == ["/C/", "/D/", "/F/"]
    assert get_urls(["/D/"], 3) == ["/A/", "/B/", "/C/"]
    settings.LANGUAGE_CODE = "fr"
    assert get_letters(create_browser_client().get("/any/search/")) == "BD"


def test_list_is_limited_to_one_site(letters, settings):
    settings.ALLOWED_HOSTS = ["example.com", ".example.com", "shop.test", "localhost"]
    Host.objects.create(name="shop.test", site="shop.test")
    publish_rules({"/A/": {"/X/": 0.5}}, site="shop.test")
    hosts = ["www.example.com:8443", "localhost", "shop.test", "new.example.com"]
    assert [get_letters(create_browser_client(host=host).get("/A/")) for host in hosts] == [
        "BC",
        "BC",
        "X",
        "",
    ]


def test_link_filter_gets_viewer_but_default_list_is_anonymous(letters, configure):
    configure(LINK_FILTER=lambda request, links: [x for x in links if request.user.is_staff or x.url > "/C/"])
    for headers in {}, {"dnt": "1"}:
        staff = create_browser_client(**headers)
        staff.force_login(User.objects.get_or_create(username="editor", is_staff=True)[0])
        response = staff.get("/A/")
        assert (get_letters(response), response["Cache-Control"]) == ("BC", "private")
    assert get_letters(staff.get("/public/")) == get_letters(create_browser_client().get("/A/")) == "DE"
    assert get_urls(["/A/"], 2) == ["/D/", "/E/"]


@pytest.mark.parametrize(("ranking", "held_out_list"), [(None, ""), ("popular", "HG")])
def test_holdout_is_stable_and_recorded(letters, configure, ranking, held_out_list):
    configure(HOLDOUT=0.5, HOLDOUT_RANKING=ranking, DAMPING_PAGES=0)
    add_page("/H/", visits=9)
    add_page("/G/", visits=8)
    for digit, expected in ("7", held_out_list), ("8", "CD"):
        client = create_browser_client()
        client.cookies["recommender"] = VisitState(digit * 32).encode()
        client.get("/A/")
        assert get_letters(client.get("/B/")) == expected
    assert [visit.held_out for visit in finish_visits()] == [True, False]


def test_error_status_requests_recrawl():
    add_page("/gone/")
    create_browser_client().get("/gone/")
    create_browser_client().get("/never-was/")
    assert list(Page.objects.values_list("path", "needs_recrawl")) == [("/gone/", True)]


def test_instances_for_keeps_order_in_one_query(django_assert_num_queries):
    first, second = (Group.objects.create(name=name) for name in "ab")
    paths = [
        f"/groups/{second.pk}/",
        f"/users/{first.pk}/",
        "/groups/0/",
        "/nowhere/",
        f"/groups/{first.pk}/",
    ]
    links = [Link(path, "") for path in paths]
    with django_assert_num_queries(1):
        assert recommender.instances_for(links, Group.objects.all(), "group") == [
            (links[0], second),
            (links[4], first),
        ]


def test_fixed_links_replaces_every_result():
    with fixed_links("/X/", Link("/Y/", "Y"), "/Z/"), capture_statements() as statements:
        assert (
            get_letters(create_browser_client().get("/A/"))
            == get_letters(create_browser_client().get("/view/"))
            == "XY"
        )
        assert get_urls(["/A/"]) == ["/X/", "/Y/", "/Z/"]
    assert statements == get_urls(["/A/"]) == []

    @fixed_links("/X/")
    async def get_fixed_urls():
        return get_urls(["/A/"])

    assert async_to_sync(get_fixed_urls)() == ["/X/"]


def test_assert_num_queries_excludes_recommender_queries(letters, django_assert_num_queries):
    with django_assert_num_queries(0), capture_statements() as statements:
        assert get_letters(create_browser_client().get("/A/")) == "BC"
    assert statements


@pytest.mark.parametrize(
    "arguments", [("/A/",), (["/A/"], -1), (["/A/"], 2.5), ([3],), (["/A/"], 1, ["/B/"])]
)
def test_invalid_arguments_raise_clear_errors(arguments):
    with pytest.raises((TypeError, ValueError), match=r"Expected a|count must be"):
        recommend_for(*arguments)


def test_argument_that_raises_does_not_break_the_page(db, rf):
    page = engines["django"].from_string("{% load recommender %}Page{% recommendations exclude=paths %}")

    async def render_in_event_loop():
        return page.render({"paths": Page.objects.values_list("path", flat=True)}, rf.get("/A/"))

    assert asyncio.run(render_in_event_loop()) == "Page"


def test_custom_get_host_is_not_cached(rf):
    plain_request, custom_request = rf.get("/", HTTP_HOST="localhost"), rf.get("/", HTTP_HOST="localhost")
    custom_request.get_host = lambda: "shop.example"
    assert [
        get_request_host(each) for each in (plain_request, custom_request, plain_request, HttpRequest())
    ] == [
        "",
        "shop.example",
        "",
        None,
    ]
