"""The strategies and their arguments, through each interface, on a small shop."""

import time

import pytest
from django.http import JsonResponse
from django.urls import path
from django.views.decorators.cache import cache_page, never_cache
from jinja2 import Environment

import recommender
from recommender import recommend_for
from recommender.analytics.aggregation import aggregate_visits
from recommender.analytics.traffic import store_imported_traffic
from recommender.capture import errors
from recommender.capture.finished import Conversion, FinishedVisit, Step, store_visits
from recommender.models.overrides import Block, Pin
from recommender.models.pages import Page
from recommender.models.state import State
from recommender.pipeline.scheduler import run_mining
from recommender.serving.placeholders import parse_token
from recommender.serving.query import STRATEGIES
from recommender.time_units import DAY
from tests.browsers import create_browser_client
from tests.serving import site
from tests.serving.conftest import add_page, finish_visits, get_letters, get_tokens, post_report

TITLES = {
    "A": "steel kettle",
    "B": "china teapot",
    "C": "green tea",
    "D": "copper kettle",
    "E": "garden spade",
    "F": "garden fork",
    "G": "wool socks",
    "H": "silk scarf",
}
CRAWLED_FIELDS = {"is_reachable": True, "was_public": True, "crawled_at": time.time()}
SEEDED_TAG = (
    '{% recommendations strategy="bought_together" seed_items=request.COOKIES.basket.split count=2 %}'
)


def to_paths(letters):
    return [f"/{letter}/" for letter in letters]


def add_orders(*orders):
    conversions = [Conversion(time.time(), "order", paths) for paths in orders]
    aggregate_visits([FinishedVisit("", [], conversions=conversions)])


@pytest.fixture(autouse=True)
def page_ids(db, _use_test_site):
    page_ids = {
        letter: add_page(f"/{letter}/", title=title, **CRAWLED_FIELDS).id for letter, title in TITLES.items()
    }
    visits = ["AG"] * 6 + ["AH"] * 4 + ["GH"] * 3
    store_visits(
        [FinishedVisit("", [Step(time.time(), path) for path in to_paths(visit)]) for visit in visits]
    )
    add_orders(*map(to_paths, ["AB", "AC", "EF", "EC"] * 4 + ["AB", "EF"]))
    today = int(time.time()) // DAY
    for age in range(1, 20):
        store_imported_traffic(today - age, dict.fromkeys(page_ids.values(), 10))
    store_imported_traffic(today, {page_ids["F"]: 200, page_ids["D"]: 100})
    run_mining()
    return page_ids


def recommend_letters(letters, count=2, **options):
    return "".join(link.url.strip("/") for link in recommend_for(to_paths(letters), count, **options))


def render_page(arguments, client=None, path="/A/"):
    tags = "".join(f"{{% recommendations {each} %}}" for each in arguments.split("|"))
    return (client or create_browser_client()).get(path, headers={"x-template": tags})


@pytest.mark.parametrize(
    ("strategy", "expected", "heading", "reason"),
    [
        ("next", "GH", "Recommended pages", "Often"),
        ("similar", "D", "Similar to this", "Similar content"),
        ("bought_together", "BC", "Frequently bought together", "Often bought together"),
        ("trending", "FD", "Trending now", "Trending"),
        ("popular", "GH", "Most popular", "Popular"),
    ],
)
def test_each_interface_gives_the_strategys_list(rf, strategy, expected, heading, reason):
    assert recommend_letters("A", strategy=strategy) == expected
    response = render_page(f'strategy="{strategy}" count=2')
    assert get_letters(response) == expected
    assert f'aria-label="{heading}"' in response.text
    data = post_report(create_browser_client(), path="/A/", strategy=strategy, count=2).json()
    assert ([link["url"] for link in data["links"]], data["heading"]) == (to_paths(expected), heading)
    assert all(link["reason"].startswith(reason) for link in data["links"])
    template = Environment(extensions=["recommender.jinja.Recommender"]).from_string(
        "{{ recommendations(strategy=strategy, count=2) }}"
    )
    assert get_letters(template.render(request=rf.get("/A/"), strategy=strategy)) == expected
    assert [link.url for link in recommender.recommend(rf.get("/A/"), 2, strategy=strategy)] == to_paths(
        expected
    )


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_strategy_obeys_filters_blocks_availability_and_language(strategy):
    history = "BA" if strategy == "recently_viewed" else "A"
    first = recommend_letters(history, strategy=strategy)[0]
    assert first not in recommend_letters(history, 8, strategy=strategy, exclude=f"/{first}/")
    assert recommend_letters(history, strategy=strategy, within=f"/{first}/") == first
    Page.objects.update(language="en")
    page = Page.objects.filter(path=f"/{first}/")
    for changed, original in (
        ({"is_available": False}, {"is_available": True}),
        ({"language": "de"}, {"language": "en"}),
    ):
        page.update(**changed)
        State.invalidate_caches()
        assert first not in recommend_letters(history, 8, strategy=strategy)
        page.update(**original)
    Block.objects.create(pattern=f"/{first}/")
    State.invalidate_caches()
    assert first not in recommend_letters(history, 8, strategy=strategy)


def test_unavailable_product_keeps_its_own_lists():
    Page.objects.filter(path="/A/").update(is_available=False)
    State.invalidate_caches()
    assert recommend_letters("A", strategy="bought_together") == "BC"


def test_seed_order_is_ignored_and_seeds_are_excluded():
    links = recommend_letters("AE", 8, strategy="bought_together")
    assert links == recommend_letters("EA", 8, strategy="bought_together")
    assert links[0] == "C"
    assert sorted(links) == list("BCDFGH")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_strategy_recommends_a_seed(strategy):
    client = create_browser_client()
    client.get("/G/")
    data = post_report(client, path="/B/", strategy=strategy, seed_items=to_paths("AFG"), count=8).json()
    assert not {link["url"] for link in data["links"]} & {*to_paths("ABFG")}


def test_next_uses_seeds_instead_of_the_current_page():
    assert get_letters(render_page('seed_items="/A/" count=2', path="/E/")) == "GH"


def test_bought_together_fallback_changes_the_heading():
    response = render_page('strategy="bought_together" count=2', path="/G/")
    assert get_letters(response) == recommend_letters("G")
    assert "bought" not in response.text.lower()
    assert "<h2>Bought together, and more</h2>" in render_page('strategy="bought_together" count=5').text


def test_pins_apply_only_to_next():
    Pin.objects.create(pattern="*", target="/E/")
    State.invalidate_caches()
    assert recommend_letters("A")[0] == "E"
    assert recommend_letters("G", 1, strategy="bought_together") != "E"
    assert recommend_letters("A", strategy="trending") == "FD"


def test_recently_viewed_is_newest_first_undamped_and_empty_by_default():
    client, arguments = create_browser_client(), 'strategy="recently_viewed"'
    lists = [get_letters(render_page(arguments, client, path)) for path in to_paths("ABCAD")]
    assert lists == ["", "A", "BA", "CB", "ACB"]
    assert get_letters(render_page(arguments, client, "/public/")) == ""


def test_damping_can_be_turned_off():
    assert recommend_letters("A", strategy="trending", shown=[["/F/"]]) == "D"
    assert recommend_letters("A", strategy="trending", shown=[[], ["/F/"]]) == "DF"
    assert recommend_letters("A", strategy="trending", shown=[["/F/"]], damping=False) == "FD"
    client = create_browser_client()
    assert [
        get_letters(render_page('strategy="trending" damping=False', client, path)) for path in to_paths("AB")
    ] == ["FD"] * 2


@pytest.mark.parametrize("headers", [{}, {"dnt": "1"}, {"x_response_cache_control": "public"}])
def test_lists_on_one_page_do_not_repeat_links(headers):
    client = create_browser_client(**headers)
    for _ in range(2):
        response = render_page('strategy="popular" count=1|count=2|count=2', client)
        letters = get_letters(response)
        assert (letters[:2], len(set(letters))) == ("GH", 5)
    slots = post_report(client, path="/A/", slots=get_tokens(response)).json()["slots"]
    assert get_letters("".join(slots)) == letters


def test_lists_on_one_page_have_distinct_labels(page_ids):
    render_page('strategy="trending" count=1|count=1|count=1')
    ((step,),) = [visit.steps for visit in finish_visits()]
    labels = [step.get_list_label(page_ids[letter]) for letter in "FGH"]
    assert labels == ["trending count=1", "next count=1", "next count=1 #2"]


def test_repeated_recommend_call_is_the_same_list(rf):
    request = rf.get("/A/", headers={"user-agent": create_browser_client().defaults["HTTP_USER_AGENT"]})
    lists = [recommender.recommend(request, 1, strategy=strategy) for strategy in ("next", "next", "popular")]
    assert [links[0].url for links in lists] == to_paths("GGH")


def test_language_uses_the_translations_lists():
    Page.objects.update(language="en")
    for letter in "AB":
        group = Page.objects.get(path=f"/{letter}/").id
        Page.objects.filter(id=group).update(translation_group=group)
        add_page(f"/de/{letter}/", language="de", translation_group=group)
    add_page("/de/Z/", language="de")
    run_mining()
    for paths, language in (["/de/A/"], ""), (["/A/"], "de-AT"):
        (link,) = recommend_for(paths, 1, strategy="bought_together", language=language)
        assert (link.url, link.kind) == ("/de/B/", "bought")
    assert {link.url for link in recommend_for(["/A/"], language="de")} == {"/de/B/", "/de/Z/"}


def test_new_orders_alone_start_a_run_and_change_the_list():
    assert run_mining() is None
    add_orders(*[to_paths("AD")] * 20)
    assert run_mining()
    assert recommend_letters("A", 1, strategy="bought_together") == "D"
    assert recommend_letters("A", strategy="similar") == "D"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "best"}, "strategy"),
        ({"damping": "no"}, "damping"),
        ({"seed_items": [1]}, "Expected a path"),
    ],
)
def test_invalid_arguments_are_refused(rf, options, message):
    assert post_report(create_browser_client(), path="/A/", **options).status_code == 400
    with pytest.raises((ValueError, TypeError), match=message):
        recommender.recommend(rf.get("/A/"), **options)


def test_seed_items_are_limited_in_json_and_positional_in_recommend_for():
    assert post_report(create_browser_client(), path="/A/", seed_items=["/A/"] * 101).status_code == 400
    with pytest.raises(TypeError, match="first argument"):
        recommend_for(["/A/"], seed_items=["/B/"])


class CachedBasketUrls:
    """Views whose tag has the visitor's seeds, under each kind of cache."""

    urlpatterns = [
        path("page/", cache_page(60)(site.serve_page)),
        path("never/", never_cache(site.serve_page)),
        path("ajax/", lambda request: JsonResponse({"html": site.render_html(request)})),
        *site.urlpatterns,
    ]


def get_basket_page(path, basket, tag=SEEDED_TAG, **headers):
    client = create_browser_client(**headers)
    client.cookies["basket"] = basket
    return client.get(path, headers={"x-template": tag})


@pytest.mark.parametrize("headers", [{}, {"dnt": "1"}, {"x_varnish": "1"}])
@pytest.mark.parametrize("path", ["/page/", "/public/"])
def test_seeded_page_is_never_shared(settings, path, headers):
    settings.ROOT_URLCONF = CachedBasketUrls
    for basket, expected in ("/A/", "BC"), ("/E/", "FC"):
        response = get_basket_page(path, basket, **headers)
        assert get_letters(response) == expected
        assert "private" in response["Cache-Control"]
        assert "public" not in response["Cache-Control"]
        assert parse_token(get_tokens(response)[0]).query.seeds == (basket,)


def test_fragment_cache_holds_no_seeds():
    tag = f"{{% cache 60 basket %}}{SEEDED_TAG}{{% endcache %}}"
    assert get_letters(get_basket_page("/H/", "/A/", tag)) == "BC"
    response = get_basket_page("/H/", "/E/", tag)
    assert (get_letters(response), get_tokens(response)) == ("", [])


def test_list_seeded_by_its_own_page_is_cached_like_any_other():
    tag = f"{{% cache 60 product %}}{SEEDED_TAG}{{% endcache %}}"
    for _ in range(2):
        response = create_browser_client(cookie="basket=/A/").get(
            "/A/", headers={"x-template": tag, "x-response-cache-control": "public"}
        )
        assert (get_letters(response), response["Cache-Control"]) == ("BC", "public")


def test_behind_cloudfront_seeds_need_a_view_that_is_private_itself(settings):
    settings.ROOT_URLCONF = CachedBasketUrls
    assert get_tokens(get_basket_page("/H/", "/A/", x_amz_cf_id="1")) == []
    assert get_letters(get_basket_page("/never/", "/A/", x_amz_cf_id="1")) == "BC"


def test_behind_cloudfront_recommend_uses_seeds_only_in_a_post(rf):
    def get_urls(create_request):
        request = create_request("/H/", headers={"x-amz-cf-id": "1"})
        return [
            link.url
            for link in recommender.recommend(request, 2, strategy="bought_together", seed_items="/A/")
        ]

    assert (get_urls(rf.get), get_urls(rf.post)) == ([], to_paths("BC"))
    assert "CloudFront" in errors.summaries["error"].message


def test_seeded_list_turns_off_encodings_that_the_middleware_cannot_edit():
    response = get_basket_page("/H/", "/A/", accept_encoding="br, zstd, gzip")
    assert response.wsgi_request.headers["Accept-Encoding"] == "gzip"


def test_seeded_list_in_a_stream_is_reported():
    assert get_letters(get_basket_page("/stream/", "/A/").getvalue()) == ""
    assert "streamed" in errors.summaries["error"].message


def test_seeded_list_works_inside_json(settings):
    settings.ROOT_URLCONF = CachedBasketUrls
    assert get_letters(get_basket_page("/ajax/", "/A/").json()["html"]) == "BC"


@pytest.mark.parametrize(("path", "expected"), [("/A/", "secret"), ("/public/", "")])
def test_list_template_gets_the_visitors_request_only_in_a_personal_list(template_directory, path, expected):
    (template_directory / "own.html").write_text("[{{ request.COOKIES.basket }}{{ csrf_token }}]")
    assert (
        f"[{expected}]" in get_basket_page(path, "secret", '{% recommendations template="own.html" %}').text
    )
