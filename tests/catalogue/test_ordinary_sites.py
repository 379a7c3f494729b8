"""Small sites with plain markup, seen through the public interface."""

import pytest
from django.core.exceptions import ObjectDoesNotExist
from django.core.management import call_command

from recommender import recommend_for
from tests.catalogue.conftest import (
    build_html,
    build_links,
    build_sitemap,
    get_page,
    make_status_view,
    recrawl_site,
)

LOGIN_FORM = '<form action="/login/"><input name="user"><input type="password"></form>'


def mine_and_recommend():
    call_command("recommender_mine", verbosity=0)
    return {link.url: link.title for link in recommend_for(["/nowhere/"], count=50)}


@pytest.mark.parametrize(
    "layout",
    [
        f"<div class=header>{LOGIN_FORM}</div>{{}}",
        f"<div>{LOGIN_FORM}</div>{{}}",
        f"{{}}<div class=site-footer>{LOGIN_FORM}</div>",
        f"<div id=main><header>{LOGIN_FORM}</header>{{}}<footer>{LOGIN_FORM}</footer></div>",
    ],
)
def test_login_box_on_every_page_hides_only_the_locked_one(site, layout):
    site["/"] = layout.format(f"<h1>Home</h1>{build_links('/a/', '/locked/')}")
    site["/a/"] = layout.format("<h1>A</h1>")
    site["/locked/"] = layout.format(f"<h1>Locked</h1>{LOGIN_FORM}")
    assert mine_and_recommend() == {"/": "Home", "/a/": "A"}


@pytest.mark.parametrize(
    "page",
    [
        "<h1>{}</h1>",
        "<title>Blog</title><header><h1>My blog</h1></header><h1>{}</h1>",
        "<title>Blog</title><div><h1><a href='/'>My blog</a></h1></div><h2>{}</h2>",
        "<title>Blog</title><header><h1>Blog</h1></header><main><h2>{}</h2></main>",
        "<title>Blog</title><header><h1>{}</h1></header><main><h2>Summary</h2></main>",
    ],
)
def test_heading_replaces_a_missing_or_shared_title(site, page):
    titles = {"/": "Home", "/blog/": "Posts", "/blog/a/": "A", "/blog/b/": "B"}
    site.update({path: page.format(title) for path, title in titles.items()})
    site["/"] += build_links(*titles)
    assert mine_and_recommend() == titles


def test_posts_that_share_their_sections_title_and_heading_are_recommended(site):
    paths = ["/blog/", "/blog/a/", "/blog/b/"]
    site.update(
        {"/": build_html("Home", *paths), **dict.fromkeys(paths, "<title>Blog | S</title><h1>Blog</h1>")}
    )
    assert mine_and_recommend().keys() == {"/", *paths}


def test_review_form_under_each_product_is_not_recommended(site):
    for name in "ab":
        site[f"/{name}/"] = site[f"/{name}/review/"] = f"<title>{name}</title><h1>{name}</h1>"
    site["/"] = build_html("Home", *site)
    assert mine_and_recommend().keys() == {"/", "/a/", "/b/"}


def test_site_name_is_stripped_from_the_only_title_in_a_language(site):
    site.update({"/a/": build_html("A | Shore"), "/fr/": build_html("Marée | Shore", lang="fr")})
    site["/"] = build_html("Home | Shore", *site)
    assert mine_and_recommend() == {"/": "Home", "/a/": "A", "/fr/": "Marée"}


def test_previous_and_next_links_are_not_navigation(site):
    site["/"] = build_links("/a/", "/b/", "/c/")
    site.update(
        {
            "/a/": build_links("/", "/b/"),
            "/b/": build_links("/", "/a/", "/c/"),
            "/c/": build_links("/", "/b/"),
        }
    )
    assert mine_and_recommend().keys() >= {"/a/", "/b/", "/c/"}


@pytest.mark.parametrize(
    ("post", "layout"),
    [
        ("/post-{}/", "<nav>{menu}</nav><main>{body}</main><aside><nav>{recent}</nav></aside>"),
        ("/posts/{}/", "<div>{menu}</div>{body}<div>{recent}</div>"),
        ("/2026/{}/post/", "<div>{menu}</div>{body}<div>{recent}</div>"),
    ],
)
def test_recent_posts_in_a_sidebar_are_recommended_and_the_menu_is_not(site, post, layout):
    posts = [post.format(number) for number in range(14)]
    parts = {"menu": build_links("/", "/about/", "/basket/"), "recent": build_links(*posts[:4])}
    site.update(dict.fromkeys([*posts, "/about/", "/basket/"], layout.format(body="Words", **parts)))
    site["/"] = layout.format(body=build_links(*posts), **parts)
    assert mine_and_recommend().keys() == set(posts)


def test_menu_page_is_navigation_even_if_the_home_page_lists_it(site, configure):
    configure(TRUSTED=["^/p/mine/"])
    posts, menu = (
        [f"/p/{name}/" for name in "abcde"],
        f"<nav>{build_links('/', '/p/about/', '/p/mine/')}</nav>",
    )
    site.update({"/": build_html("Home", *posts, "/p/about/", body=menu), "/p/mine/": make_status_view(403)})
    site.update(dict.fromkeys([*posts, "/p/about/"], build_html("Post", body=menu)))
    assert mine_and_recommend().keys() == set(posts)


def test_canonical_link_in_the_base_template_does_not_collapse_a_tiny_site(site):
    head = '<link rel="canonical" href="/a/">'
    site.update({path: build_html(path, "/a/", "/b/", head=head) for path in ("/", "/a/", "/b/")})
    assert mine_and_recommend().keys() == site.keys()


def test_temporary_redirect_does_not_merge_when_all_titles_are_equal(site):
    site.update(
        {path: f"<title>Shop</title>On {path}{build_links('/a/', '/b/')}" for path in ("/", "/a/", "/b/")}
    )
    mine_and_recommend()
    site["/a/"] = make_status_view(302, Location="/b/")
    recrawl_site()
    assert get_page("/a/").status == "hidden"


def test_slug_view_that_fails_on_robots_txt_does_not_hide_the_site(site):
    def raise_does_not_exist(request):
        raise ObjectDoesNotExist

    site.update({"/": build_html("Home", "/a/"), "/a/": build_html("A"), "*": raise_does_not_exist})
    assert mine_and_recommend().keys() == {"/", "/a/"}


def test_site_with_a_sitemap_and_no_home_page(site):
    site.update({"/sitemap.xml": build_sitemap("/a/", "/b/"), "/a/": "<title>A</title>", "/b/": "Bare"})
    assert mine_and_recommend() == {"/a/": "A", "/b/": "/b/"}


def test_trusted_visits_to_a_site_with_no_such_urls(site, configure, tmp_path):
    configure(TRUSTED=[".*"])
    (visits := tmp_path / "visits.csv").write_text("visit,path\n1,/\n1,/a\n1,/b\n2,/a\n2,/b\n")
    call_command("recommender_import", visits, verbosity=0)
    assert mine_and_recommend() == {path: path for path in ("/", "/a", "/b")}


def test_recommendations_do_not_count_as_links(site):
    site["/"], site["/a/"] = build_html("Home", "/a/"), build_html("A")
    mine_and_recommend()
    site["/"] = lambda request: build_html("Home", *(link.url for link in recommend_for([request.path])))
    assert mine_and_recommend().keys() == {"/"}
