"""Page types, `model`, `link.object` and language prefixes in a list."""

from dataclasses import asdict, replace

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.contrib.auth.models import Group, User
from django.template import engines
from django.urls import re_path

from recommender import instances_for, prefetch_objects, recommend_for
from recommender.models.overrides import Pin
from recommender.models.pages import get_object_key
from recommender.models.state import State
from tests.browsers import create_browser_client
from tests.serving import site
from tests.serving.conftest import add_page, get_letters, post_report, publish_rules

urlpatterns = i18n_patterns(re_path(r"^(.*)$", site.serve_page, name="catch_all"))


@pytest.fixture
def typed_pages(db, configure):
    """By popularity: a form page, two index pages and three items."""
    configure(RANKING="blend")
    for index, page_type in enumerate(["form", "index", "index", "item", "item", "item"]):
        add_page(f"/{'FIJABC'[index]}/", page_type=page_type, visits=10 - index)
    State.invalidate_caches()


@pytest.fixture
def instances(typed_pages):
    instances = [
        Group.objects.create(name="A"),
        User.objects.create(username="B"),
        Group.objects.create(name="C"),
    ]
    for instance in instances:
        label, object_id = get_object_key(instance)
        add_page(f"/{instance}/", model_label=label, object_id=object_id)
    State.invalidate_caches()
    return instances


def recommend_letters(paths=(), count=5, **options):
    return "".join(link.url.strip("/") for link in recommend_for(paths, count, **options))


def test_index_pages_only_fill_a_short_list_and_forms_never_do(typed_pages):
    assert recommend_letters(count=3) == "ABC"
    assert recommend_letters(count=9) == "ABCIJ"
    assert recommend_letters(["/I/", "/A/"]) == "BCJ"


def test_include_index_pages_ranks_them_with_items(typed_pages, client):
    assert recommend_letters(count=3, include_index_pages=True) == "IJA"
    tag = "{% recommendations count=3 include_index_pages=True %}"
    assert get_letters(create_browser_client().get("/C/", headers={"X-Template": tag})) == "IJA"
    links = post_report(client, path="/I/", count=2, include_index_pages=True).json()["links"]
    assert [link["url"] for link in links] == ["/J/", "/A/"]


def test_complex_ranking_and_pins_ignore_types(typed_pages, configure):
    Pin.objects.create(pattern="/A/", target="/F/")
    State.invalidate_caches()
    assert recommend_letters(["/A/"], 2) == "FB"
    configure(RANKING="complex")
    publish_rules({"/B/": {"/J/": 0.9, "/F/": 0.8, "/C/": 0.7}})
    assert recommend_letters(["/B/"], 3) == "JFC"


@pytest.mark.parametrize("model", ["auth.Group", "auth.group", Group])
def test_model_filter_applies_before_truncation(instances, model):
    assert recommend_letters(count=2, model=model) == recommend_letters(model=model) == "AC"


def test_model_works_in_the_tag_and_in_json(instances, client):
    tag = '{% recommendations count=1 model="auth.User" %}'
    assert get_letters(create_browser_client().get("/C/", headers={"X-Template": tag})) == "B"
    assert [link["url"] for link in post_report(client, path="/C/", model="auth.User").json()["links"]] == [
        "/B/"
    ]
    assert post_report(client, path="/C/", model="Post").status_code == 400


@pytest.mark.parametrize(
    "options", [{"model": "Post"}, {"model": "auth.Post"}, {"model": 3}, {"include_index_pages": "False"}]
)
def test_invalid_argument_is_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must be"):
        recommend_for([], **options)


def test_objects_load_in_one_query_for_each_model_and_are_not_shared(instances, django_assert_num_queries):
    links = recommend_for([], 4)
    with django_assert_num_queries(2):
        assert [link.object for link in links * 2] == [*instances, None] * 2
    assert replace(links[0], title="Edited").object == instances[0]
    assert all(isinstance(value, str | int | float) for value in asdict(links[0]).values())

    Group.objects.filter(name="A").update(name="Renamed")
    Group.objects.filter(name="C").delete()
    assert [str(link.object) for link in recommend_for([], 4)] == ["Renamed", "B", "None", "None"]


def test_prefetch_applies_each_lookup_to_the_models_that_have_it(instances, django_assert_num_queries):
    instances[1].groups.add(instances[0])
    template = engines["django"].from_string(
        '{% load recommender %}{% for link in links|prefetch_objects:"user_set, groups" %}'
        "{{ link.object.user_set.all|join:'' }}{{ link.object.groups.all|join:'' }},{% endfor %}"
    )
    links = recommend_for([], 4)
    with django_assert_num_queries(4):
        assert template.render({"links": links}) == "B,A,,,"
        assert prefetch_objects(links, ["groups"]) == links


def test_within_and_exclude_match_after_the_language_prefix(db, settings):
    settings.ROOT_URLCONF = __name__
    for prefix in "en-gb", "de":
        for name in "blog/a", "shop/a", "shop/b", "shop/c":
            add_page(f"/{prefix}/{name}/", language=prefix[:2])
    State.invalidate_caches()
    links = recommend_for(["/en-gb/shop/a/"], within="/shop/", exclude="/shop/b/")
    assert [link.url for link in links] == ["/en-gb/shop/c/"]
    assert [link.url for link in recommend_for(["/de/shop/a/"], within="/de/blog/")] == ["/de/blog/a/"]


def test_instances_for_uses_the_crawled_object_for_a_view_without_named_parameters(instances, settings):
    links = [replace(link, url=f"/en{link.url}") for link in recommend_for([], 4)]
    settings.ROOT_URLCONF = __name__
    pairs = instances_for(links, Group.objects.all(), "catch_all", "name")
    assert pairs == [(links[0], instances[0]), (links[2], instances[2])]


def test_instances_for_names_a_missing_parameter(instances):
    links = [replace(recommend_for([])[0], url="/groups/1/")]
    with pytest.raises(ValueError, match=r"no parameter 'name', only \['pk'\]"):
        instances_for(links, Group.objects.all(), "group", "name")
