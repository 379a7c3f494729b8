"""Chromium with the back/forward cache on, alone and behind caching proxies."""

import time
from contextlib import ExitStack

import pytest
from django.db import connections
from django.utils.csp import CSP
from playwright.sync_api import expect, sync_playwright

from demo_site import servers
from recommender import database
from recommender.capture import log
from recommender.models.pages import Page
from recommender.models.runs import RecommendationList
from recommender.models.visits import LiveVisit
from tests.browsers import AGENT
from tests.conftest import skip_if_missing
from tests.serving import browser_site
from tests.serving.conftest import finish_visits, publish_letters
from tests.serving.proxies import create_nginx, create_varnish
from tests.serving.site import rendered_paths

ENDPOINT = "/recommender/links/"
LINKS = ".recommendations a"
CACHING_NGINX = (
    "proxy_ignore_headers Set-Cookie; add_header Content-Security-Policy \"default-src 'self' data:\";"
)
# CloudFront under a minimum TTL stores every response, with its cookies, and adds this header.
CLOUDFRONT_NGINX = (
    "proxy_ignore_headers Set-Cookie Cache-Control; proxy_cache_valid 1m; proxy_set_header X-Amz-Cf-Id 1;"
)


@pytest.fixture(scope="module")
def browser():
    with skip_if_missing():
        program = servers.find_program("chromium", "chromium")
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        # Playwright runs an event loop in this thread, which the ORM would refuse.
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        yield playwright.chromium.launch(
            executable_path=program, ignore_default_args=["--disable-back-forward-cache"]
        )
        connections.close_all()


class BrowserSite:
    def __init__(self, browser, port, stack):
        self.browser, self.port, self.stack = browser, port, stack
        self.console_errors = []

    def add_proxy(self, create_proxy, *arguments):
        self.port = self.stack.enter_context(create_proxy(self.port, *arguments)).port

    def open_visitor(self, *names, **options):
        context = self.browser.new_context(
            user_agent=AGENT, base_url=f"http://127.0.0.1:{self.port}", **options
        )
        self.stack.callback(context.close)
        page = context.new_page()
        page.on(
            "console", lambda message: message.type == "error" and self.console_errors.append(message.text)
        )
        page.on("pageerror", self.console_errors.append)
        for name in names:
            open_page(page, name)
        return page


@pytest.fixture
def site(browser, live_server, settings, monkeypatch):
    settings.ROOT_URLCONF = browser_site.__name__
    # The live server loads its middleware once, so every test here has the same.
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.csp.ContentSecurityPolicyMiddleware"]
    monkeypatch.setattr(browser_site, "options", {})
    publish_letters("/web/{}/", "ABCDEFGHIJKLMN", ["shared", "varied", "nonce", "Esi"])
    with ExitStack() as stack:
        yield (site := BrowserSite(browser, live_server.thread.port, stack))
        assert site.console_errors == []


def wait_for_report(page):
    return page.context.expect_event("requestfinished", lambda request: "slots" in (request.post_data or ""))


def open_page(page, name):
    """Open a page whose script must report it: a visit's first page, or a cached one."""
    with wait_for_report(page):
        page.goto(f"/web/{name}/")


def go_back(page):
    """Playwright's `go_back` waits for a load event, which a restored page does not fire."""
    page.evaluate("history.back()")


def read_restored_list(page):
    """Playwright's locators do not follow a restored page, so this asks the browser directly."""
    script = (
        f"window.isOriginal && [...document.querySelectorAll('{LINKS}')].map(a => a.pathname[5]).join('')"
    )
    session = page.context.new_cdp_session(page)
    return session.send("Runtime.evaluate", {"expression": script})["result"].get("value")


def expect_list(page, letters):
    expect(page.locator(LINKS)).to_have_text([f"/web/{letter}/" for letter in letters], timeout=20_000)


def get_names(visit):
    return " ".join(step.path.split("/")[2] if step.path else "-" for step in visit.steps)


def collect_names():
    return sorted(map(get_names, finish_visits()))


def get_shown_letters(step):
    paths = dict(Page.objects.values_list("id", "path"))
    return "".join(paths[link[0]][5] for link in step.shown)


def test_visitors_get_their_own_lists_on_a_cached_page(site):
    site.add_proxy(create_nginx, CACHING_NGINX)
    expect_list(site.open_visitor("A", "shared"), "DE")
    expect_list(site.open_visitor("H", "shared", "bare", "shared"), "EF")
    without_script = site.open_visitor(java_script_enabled=False)
    without_script.goto("/web/shared/")
    expect_list(without_script, "AB")
    assert rendered_paths.count("/web/shared/") == 1
    assert collect_names() == ["A shared", "H shared bare shared"]


def test_new_tab_continues_the_visit_behind_a_proxy_that_varies_on_cookie(site):
    site.add_proxy(create_nginx, CACHING_NGINX)
    page = site.open_visitor("varied", "A")
    tab = page.context.new_page()
    open_page(tab, "H")
    expect_list(tab, "EF")
    open_page(tab, "varied")
    assert rendered_paths.count("/web/varied/") == 1
    assert collect_names() == ["varied A H varied"]


@pytest.mark.parametrize(
    "proxy", [(create_varnish,), (create_nginx, CLOUDFRONT_NGINX)], ids=["varnish", "cloudfront"]
)
def test_proxy_keeps_its_hits_and_shares_no_list_or_cookie(site, proxy):
    site.add_proxy(*proxy)
    for name, letters in ("A", "DE"), ("H", "CD"):
        page = site.open_visitor()
        page.goto("/web/Untagged/")
        open_page(page, name)
        open_page(page, "Esi")
        expect_list(page, letters)
        assert [cookie["path"] for cookie in page.context.cookies()] == [ENDPOINT]
    new_visitor = site.open_visitor(java_script_enabled=False)
    new_visitor.goto("/web/Esi/")
    expect_list(new_visitor, "AB")
    assert [rendered_paths.count(path) for path in ("/site.css", "/web/Untagged/", "/web/Esi/")] == [1, 1, 1]
    assert collect_names() == ["A Esi", "H Esi"]


def test_order_behind_varnish_joins_its_visit(site):
    site.add_proxy(create_varnish)
    page = site.open_visitor("A", "B")
    page.evaluate("fetch('/checkout/', {method: 'POST'})")
    open_page(page, "bare")
    assert [cookie["name"] for cookie in page.context.cookies()] == ["recommender_script"]
    assert [(get_names(visit), len(visit.conversions)) for visit in finish_visits()] == [("A B bare", 1)]


def test_script_personalizes_every_list_of_a_cached_page(site):
    browser_site.options["tag"] = "{% recommendations count=1 %}" * 12
    expect_list(site.open_visitor("bare", "shared"), "ABCDEFGHIJKL")
    [visit] = finish_visits()
    assert get_shown_letters(visit.steps[-1]) == "ABCDEFGHIJKL"


@pytest.mark.parametrize(
    ("template", "selector", "expected"),
    [("cards", LINKS, "FC"), ("list", "#H", "BC")],
    ids=["card", "other-link"],
)
def test_back_replaces_only_read_links_in_position(site, template, selector, expected):
    browser_site.options["tag"] = f'{{% recommendations count=2 template="recommender/{template}.html" %}}'
    page = site.open_visitor("A")
    page.evaluate(f"window.isOriginal = document.querySelectorAll('{LINKS}')[1]")
    page.locator(selector).first.click()
    expect_list(page, "DE")
    go_back(page)
    servers.wait_until(lambda: read_restored_list(page) == expected and len(list_logged_views()) == 3, 20)
    [visit] = finish_visits()
    assert list(map(get_shown_letters, visit.steps)) == ["BC", "DE", expected]
    assert [step.from_recommendation for step in visit.steps] == [False, selector == LINKS, False]


def list_logged_views():
    return [
        event
        for row in LiveVisit.objects.all()
        for event in log.parse_log(row.log)[0]
        if event.kind == log.VIEW
    ]


def test_reloading_tabs_changes_no_list_and_adds_no_step(site):
    browser_site.options["tag"] = "{% recommendations count=3 %}"
    page, tabs = site.open_visitor("A"), []
    for index, letters in enumerate(["EFG", "HIJ", "KLM"]):
        with page.context.expect_page() as opened:
            page.locator(LINKS).nth(index).click(button="middle")
        expect_list(opened.value, letters)
        tabs.append((opened.value, letters))
    for tab, letters in tabs:
        tab.reload()
        expect_list(tab, letters)
    assert collect_names() == ["A B C D"]


def test_service_worker_navigation_is_recorded(site):
    page = site.open_visitor("A")
    page.evaluate("navigator.serviceWorker.register('/worker.js').then(() => navigator.serviceWorker.ready)")
    assert page.goto("/web/Untagged/").from_service_worker
    page.click("#H")
    expect_list(page, "DE")
    assert collect_names() == ["A Untagged H"]


def test_prefetched_untagged_page_leaves_a_gap(site):
    browser_site.options["head"] = "prefetch"
    page = site.open_visitor("A")
    servers.wait_until(lambda: "/web/Untagged/" in rendered_paths, 20)
    page.click("#Untagged")
    page.wait_for_url("**/Untagged/")
    page.click("#H")
    expect_list(page, "DE")
    assert collect_names() == ["A - H"]


@pytest.mark.parametrize("version", ["htmx-2", "htmx-4"])
def test_htmx_boost_and_history_restoration(site, version):
    browser_site.options["head"] = version
    site.add_proxy(create_nginx, "proxy_ignore_headers Set-Cookie;")
    page = site.open_visitor("A")
    page.evaluate("window.isOriginal = true")
    with wait_for_report(page):
        page.click("#shared")
    expect_list(page, "DE")
    page.locator(LINKS).first.click()
    expect_list(page, "FG")
    with wait_for_report(page):
        go_back(page)
    expect_list(page, "HE")
    # Neither the server nor the script sees a cached page with no tag.
    site.open_visitor(java_script_enabled=False).goto("/web/untagged/")
    page.click("#untagged")
    expect(page.locator("h1:not(.htmx-added)")).to_have_text("untagged")
    with wait_for_report(page):
        page.click("#bare")
    assert page.evaluate("window.isOriginal")
    assert collect_names() == ["A shared D shared - bare"]


def test_cached_page_runs_the_script_under_a_nonce_policy(site, settings):
    settings.SECURE_CSP = {"script-src": [CSP.NONCE, CSP.STRICT_DYNAMIC]}
    for name, letters in ("A", "DE"), ("H", "CD"):
        expect_list(site.open_visitor(name, "nonce"), letters)
    assert rendered_paths.count("/web/nonce/") == 1


def test_trail_ends_before_a_read_page_and_late_click_counts(site, monkeypatch):
    browser_site.options["tag"] = "{% trail %}"
    source, *page_ids = (Page.objects.get(path=f"/web/{name}/").id for name in ["shared", "D", "A", "B"])
    RecommendationList.objects.create(
        page=source, kind="trail", first_generation=1, data=database.pack_integers(page_ids)
    )
    page = site.open_visitor("A", "shared")
    expect_list(page, "D")
    browser_site.options.clear()
    page.click("#H")
    expect_list(page, "BC")
    future_time = time.time() + 2000
    monkeypatch.setattr(time, "time", lambda: future_time)
    page.locator(LINKS).last.click()
    page.wait_for_url("**/C/")
    servers.wait_until(lambda: any('"c"' in row.log for row in LiveVisit.objects.all()), 20)
    visit = finish_visits()[-1]
    assert (get_names(visit), len(visit.steps[0].clicked)) == ("H C", 1)


def test_without_consent_the_script_posts_nothing_and_reads_no_storage(site, configure):
    configure(CONSENT=lambda request: "consent" in request.COOKIES)
    page, methods = site.open_visitor(), []
    page.add_init_script(
        "for (const name of ['sessionStorage', 'localStorage'])"
        " Object.defineProperty(window, name, {get() { console.error(name) }})"
    )
    page.on("request", lambda request: ENDPOINT in request.url and methods.append(request.method))
    page.goto("/web/A/")
    with page.expect_response(f"**{ENDPOINT}"):
        page.click("#shared")
    page.locator(LINKS).first.click()
    page.wait_for_url("**/A/")
    assert (methods, page.context.cookies()) == (["GET"], [])
    page.evaluate("document.cookie = 'consent=yes; path=/'")
    open_page(page, "shared")
    assert collect_names() == ["shared"]
