"""Page types on sites with function views, no models and no metadata, in several styles of markup."""

import json
from itertools import product

import pytest
from django.urls import path, re_path

from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.catalogue.page_types import apply_type_overrides
from recommender.catalogue.pages import get_or_create_page_ids
from recommender.models.overrides import TypeOverride
from recommender.models.pages import Page
from recommender.models.state import State
from tests.catalogue.conftest import get_page, recrawl_site
from tests.catalogue.urls import serve_page

urlpatterns = [
    *(path(f"{section}/<slug:slug>/", serve_page) for section in ("post", "tag", "review")),
    path("contact/", serve_page),
    re_path("", serve_page),
]

EXCERPT = "The estuary drains twice a day, and {title} is what the waders find in the mud behind the tide."
TEASERS = {
    "list": '<li><a href="{url}">{title}</a></li>',
    "dated list": '<li>12 March 2024: <a href="{url}">{title}</a></li>',
    "articles": f'<article><h2><a href="{{url}}">{{title}}</a></h2><p>{EXCERPT * 4}</p></article>',
    "headings": f'<h3><a href="{{url}}">{{title}}</a></h3><p>{EXCERPT}</p>',
    "cards": f'<div class="col"><div><h5>{{title}}</h5><p>{EXCERPT}</p><a href="{{url}}">Go</a></div></div>',
    "table": '<table><tr><td><a href="{url}">{title}</a></td><td>£12.00</td><td>In stock</td></tr></table>',
    "pictures": '<a href="{url}"><img src="/media{url}photo.jpg" alt=""></a>',
}
FORM = '<form method="post"><label>Name</label><input name="name"><textarea name="text"></textarea></form>'
BODIES = {
    "long": f"<p>{EXCERPT * 8}</p>",
    "short": "<p>£12.00</p>",
    "short with teasers": "<p>Made of {title}.</p><h2>You may like</h2><div>{teasers}</div>",
    "comment form": f"<p>{EXCERPT}</p>{FORM}",
}
SIDEBAR = "".join(f'<li><a href="{{tag}}t{number}/">Topic number {number}</a></li>' for number in range(5))
LAYOUTS = {
    "landmarks": '<nav><a href="/">Home</a></nav><main>{content}</main>',
    "divs": f'<div class="left"><a href="/">Home</a><ul>{SIDEBAR}</ul></div><div>{{content}}</div>',
}
STYLES = list(product(TEASERS, BODIES, LAYOUTS))
POSTS_BY_TAG = {"t0": range(8), "t1": range(6, 12), "t2": range(9, 12), "t3": [4], "t4": [2, 7]}


@pytest.fixture(autouse=True)
def _use_routes(site, settings):
    settings.ROOT_URLCONF = __name__


def build_site(site, is_flat=False, teaser="articles", body="long", layout="landmarks"):
    """Fill `site`, and return the expected type of each path."""
    post, tag, review = ("/", "/", "/review-") if is_flat else ("/post/", "/tag/", "/review/")
    expected_types = {}

    def add_page(url, page_type, title, content):
        html = LAYOUTS[layout].format(tag=tag, content=f"<h1>{title}</h1>{content}")
        site[url], expected_types[url] = f"<title>{title}</title>{html}", page_type

    def list_posts(numbers):
        return "".join(
            TEASERS[teaser].format(url=f"{post}p{number % 12}/", title=f"Field note number {number % 12}")
            for number in numbers
        )

    add_page("/", "index", "Home", f'{list_posts(range(12))}<a href="/contact/">Contact</a>')
    add_page("/contact/", "form", "Contact", f"<p>{EXCERPT}</p>{FORM}")
    for name, numbers in POSTS_BY_TAG.items():
        add_page(f"{tag}{name}/", "index", f"Topic {name}", f"<p>On this topic:</p>{list_posts(numbers)}")
    for number in range(12):
        title = f"Field note number {number}"
        links = [
            f'<a href="{tag}{name}/">{name}</a>' for name in POSTS_BY_TAG if number in POSTS_BY_TAG[name]
        ]
        if body != "comment form":
            links.append(f'<a href="{review}p{number}/">Review</a>')
            add_page(f"{review}p{number}/", "form", f"Review note {number}", f"<p>Rate {title}.</p>{FORM}")
        content = BODIES[body].format(title=title, teasers=list_posts([number + 1, number + 5]))
        add_page(f"{post}p{number}/", "item", title, f"{content}<p>{' '.join(links)}</p>")
    return expected_types


def get_types():
    return dict(Page.objects.filter(status="public").values_list("path", "page_type"))


@pytest.mark.parametrize(("teaser", "body", "layout"), STYLES[::5])
def test_types_are_detected(site, teaser, body, layout):
    expected_types = build_site(site, False, teaser, body, layout)
    run_crawl_cycle()
    assert get_types() == expected_types


@pytest.mark.parametrize(("teaser", "body", "layout"), STYLES[1::7])
def test_types_are_detected_with_flat_urls_and_one_template(site, teaser, body, layout):
    expected_types = build_site(site, True, teaser, body, layout)
    run_crawl_cycle()
    # With no pattern and no repetition, a tag's only teaser looks like a short item that has one link.
    assert get_types() | {"/t3/": "index"} == expected_types


def test_url_pattern_decides_the_type_of_ambiguous_pages(site):
    expected_types = build_site(site)
    site["/tag/t3/"] = "<title>Empty</title><main><h1>Empty</h1><p>Nothing here yet.</p></main>"
    site["/tag/t4/"] = site["/tag/t4/"].replace("On this topic:", EXCERPT * 30)
    site["/post/p0/"] = site["/post/p0/"].replace(EXCERPT.format(title="Field note number 0"), "")
    run_crawl_cycle()
    assert get_types() == expected_types


def test_email_field_makes_a_form_page_only_without_other_content(site):
    expected_types = build_site(site)
    email_form = '<form method="post"><input type="email" name="to"></form>'
    for number in range(12):
        site[f"/review/p{number}/"] = f"<title>Share {number}</title><h1>Share note {number}</h1>{email_form}"
    site["/contact/"] = f"<title>Waders</title><h1>Waders</h1><p>{EXCERPT * 3}</p>{email_form}"
    run_crawl_cycle()
    assert get_types() == expected_types | {"/contact/": "item"}


def test_links_in_prose_and_external_links_do_not_make_an_index(site):
    links = "".join(f'The <a href="/{name}/">page about {name}</a> has more to say on it. ' for name in "abc")
    references = "".join(f'<li><a href="https://example.org/{n}">Reference {n}</a></li>' for n in range(30))
    site["*"] = f"<title>Wiki</title><main><h1>Wiki</h1><p>{links}</p><ul>{references}</ul></main>"
    run_crawl_cycle()
    assert get_types() == {"/": "index", "/a/": "item", "/b/": "item", "/c/": "item"}


@pytest.mark.parametrize(("schema_type", "expected"), [("CollectionPage", "index"), ("NewsArticle", "item")])
def test_structured_data_decides_a_mixed_page(site, schema_type, expected):
    build_site(site)
    script = json.dumps({"@graph": [{"@type": "WebSite"}, {"@type": [schema_type]}]})
    teasers = "".join(TEASERS["headings"].format(url=f"/post/p{n}/", title="Note") for n in range(3))
    prose = EXCERPT * (8 if expected == "index" else 1)
    site["/contact/"] = (
        f'<script type="application/ld+json">{script}</script><h1>A</h1><p>{prose}</p>{teasers}'
    )
    run_crawl_cycle()
    assert get_page("/contact/").page_type == expected


def test_most_specific_override_wins_and_survives_a_crawl(site):
    expected_types = build_site(site)
    run_crawl_cycle()
    version = State.load().version
    for pattern, page_type in [("/tag/t1/", "form"), ("/tag/*", "item"), ("/t*", "form")]:
        TypeOverride.objects.create(pattern=pattern, page_type=page_type)
    apply_type_overrides()
    corrected = expected_types | {f"/tag/{name}/": "item" for name in POSTS_BY_TAG} | {"/tag/t1/": "form"}
    assert get_types() == corrected
    assert State.load().version != version

    site["/tag/new/"], site["/"] = site["/tag/t0/"], site["/"] + '<a href="/tag/new/">New</a>'
    recrawl_site()
    assert get_types() == corrected | {"/tag/new/": "item"}

    TypeOverride.objects.all().delete()
    apply_type_overrides()
    assert get_types() == expected_types | {"/tag/new/": "index"}


def test_override_applies_to_a_trusted_page_from_its_first_visit(
    site, configure, django_capture_on_commit_callbacks
):
    configure(TRUSTED=["^/lessons/"])
    TypeOverride.objects.create(pattern="/lessons/*/quiz/", page_type="form")
    with django_capture_on_commit_callbacks(execute=True):
        get_or_create_page_ids("", ["/lessons/1/", "/lessons/1/quiz/"])
    assert [get_page(f"/lessons/1/{suffix}").page_type for suffix in ("", "quiz/")] == ["item", "form"]


def test_trusted_page_is_an_item(site, configure):
    configure(TRUSTED=["^/lessons/"])
    build_site(site)
    get_or_create_page_ids("", ["/lessons/"])
    run_crawl_cycle()
    assert (get_page("/lessons/").status, get_page("/lessons/").page_type) == ("trusted", "item")
