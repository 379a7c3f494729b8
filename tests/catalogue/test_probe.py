"""The probe, through a real nginx on loopback."""

import socket
import subprocess
import time
from contextlib import ExitStack

import pytest
from django.core.management import call_command

from demo_site import servers
from recommender.catalogue import probe_protocol
from recommender.catalogue.crawler import probe
from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.catalogue.crawler.on_demand import allow_page, crawl_address
from recommender.catalogue.credentials import record_page_views
from recommender.catalogue.status import explain_exclusion
from recommender.time_units import DAY
from tests.browsers import create_browser_client
from tests.catalogue import urls
from tests.catalogue.conftest import (
    build_html,
    build_sitemap,
    get_findings,
    get_page,
    get_recommendable_paths,
    get_requested_paths,
    make_status_view,
    recrawl_site,
)
from tests.conftest import skip_if_missing

NGINX_CONFIG = """
daemon off; master_process off; pid pid; error_log stderr; events {}
http {
  access_log off; client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path body; uwsgi_temp_path body; scgi_temp_path body;
  default_type text/html; proxy_set_header Host $http_host; proxy_cache_path cache keys_zone=pages:1m;
  upstream django { server 127.0.0.1:%(django_port)d; }
  server {
    listen 127.0.0.1:%(port)d %(ssl)s;
    location / { proxy_pass http://django; }
    %(rules)s
  }
}
"""
RESTRICTIONS = {
    "/basic/": "auth_basic Staff; auth_basic_user_file passwords; proxy_pass http://django;",
    "/office/": "allow 10.0.0.0/8; deny all; proxy_pass http://django;",
    "/masked/": "return 404;",
    "/sso/": "return 302 https://sso.invalid/start;",
    "/form/": "return 200 '<title>Sign in</title><input type=password>';",
    "/notice/": "return 200 '<title>Restricted</title>Use the VPN.';",
    "/rewritten/": "rewrite ^ /open/ break; proxy_pass http://django;",
    "/challenge/": "return 202 'Prove that you are human.';",
}


@pytest.fixture
def start_proxy(live_server, site, configure, monkeypatch):
    """Return a function that starts nginx with some rules, replacing any earlier one, as the SITE_URL."""
    with skip_if_missing():
        program = servers.find_program("nginx", "nginx-light")
    port = servers.find_free_port()
    monkeypatch.setattr(probe, "MIN_INTERVAL_SECONDS", 0)

    def start_proxy(rules="", scheme="http"):
        stack.close()
        nginx = servers.Server(port=port)
        nginx.command = [program, "-p", str(nginx.directory), "-c", "conf", "-e", "stderr"]
        values = {"port": port, "django_port": live_server.thread.port, "rules": rules}
        values["ssl"] = "ssl" if scheme == "https" else ""
        (nginx.directory / "conf").write_text(NGINX_CONFIG % values)
        (nginx.directory / "passwords").write_text("")
        stack.enter_context(nginx)
        configure(SITE_URL=f"{scheme}://127.0.0.1:{port}")
        monkeypatch.setattr(probe, "is_test_run", lambda: False)

    with ExitStack() as stack:
        yield start_proxy


def add_pages(site, *paths):
    site.update({path: build_html(f"Title of {path}") for path in paths})
    site["/"] = build_html("Home", *paths)


def test_pages_that_the_proxy_restricts_are_hidden(site, start_proxy):
    add_pages(site, "/open/", "/caf%C3%A9/", "/no/", *RESTRICTIONS)
    site["/café/"], site["/sitemap.xml"] = build_html("Café"), build_sitemap(*RESTRICTIONS)
    rules = "".join(f"location {path} {{ {rule} }}" for path, rule in RESTRICTIONS.items())
    start_proxy(rules + r"location = /robots.txt { return 200 'User-agent: *\nDisallow: /no/'; }")
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/open/", "/caf%C3%A9/"}
    assert "proxy" in explain_exclusion(get_page("/basic/"))
    assert not allow_page(get_page("/office/"))
    assert set(get_requested_paths()) & {*RESTRICTIONS} == {"/notice/", "/rewritten/"}
    assert get_requested_paths().count("/open/") == 1
    assert get_findings().keys() == {"pages"}


def test_probe_over_https_verifies_the_certificate_and_reconnects(site, start_proxy, tmp_path, monkeypatch):
    with skip_if_missing():
        openssl = servers.find_program("openssl", "openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -nodes -newkey ed25519 -subj /CN=proxy -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([openssl, *options.split(), "-keyout", key, "-out", certificate], check=True)
    add_pages(site, "/a/", "/b/", "/staff/")
    # nginx closes the idle connection while this page renders.
    site["/a/"] = lambda request: time.sleep(0.2) or build_html("Slow")
    rules = f"ssl_certificate {certificate}; ssl_certificate_key {key}; keepalive_timeout 100ms;"
    start_proxy(rules + "location /staff/ { return 401; }", "https")
    run_crawl_cycle()
    assert get_recommendable_paths() == set()
    assert "SSLCertVerificationError" in get_findings()["probe"].message
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    recrawl_site()
    assert get_recommendable_paths() == {"/", "/a/", "/b/"}
    assert get_findings().keys() == {"pages"}


def test_worker_inside_the_proxys_trusted_network_is_probed_as_an_outsider(site, start_proxy):
    add_pages(site, "/a/", "/office/")
    office_rule = "location /office/ { allow 127.0.0.0/8; deny all; proxy_pass http://django; }"
    start_proxy(f"set_real_ip_from 127.0.0.0/8; real_ip_header X-Forwarded-For; {office_rule}")
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/a/"}


def test_request_for_the_public_robots_txt_runs_no_view(site, start_proxy):
    add_pages(site, "/a/")
    start_proxy()
    run_crawl_cycle()
    assert get_page("/a/").probe_status == "passed"
    assert [request.path for request in urls.REQUESTS if "recommender.stranger" not in request.META] == []


def test_page_that_is_no_longer_trusted_is_probed_in_the_next_cycle(site, start_proxy, configure):
    configure(TRUSTED=["^/members/"])
    add_pages(site, "/members/a/")
    start_proxy("location /members/ { return 403; }")
    run_crawl_cycle()
    configure(TRUSTED=[])
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/"}


def test_editor_can_allow_a_page_while_the_probe_waits_for_the_only_web_worker(
    site, start_proxy, monkeypatch
):
    add_pages(site, "/a/")
    site["/landing/"] = build_html("Landing")
    with socket.create_server(("127.0.0.1", 0)) as busy_server, monkeypatch.context() as patch:
        start_proxy(f"location /landing/ {{ proxy_pass http://127.0.0.1:{busy_server.getsockname()[1]}; }}")
        run_crawl_cycle()
        patch.setattr(probe, "TIMEOUT_SECONDS", 0.2)
        assert allow_page(crawl_address("/landing/", ""))
    start_proxy("location /landing/ { return 401; }")
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/a/"}


def test_trusted_pages_are_not_probed(site, start_proxy, configure):
    configure(TRUSTED=["^/members/"])
    add_pages(site, "/members/a/", "/staff/", "/z/")
    site["/z/"] = make_status_view(404)
    start_proxy("location ~ ^/(members|staff)/ { return 403; }")
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/members/a/"}
    assert get_findings().keys() == {"pages"}


def test_page_from_a_cache_that_ignores_the_query_string_passes(site, start_proxy):
    add_pages(site, "/cached/")
    start_proxy(
        "location ~ ^/(cached/)?$ { proxy_cache pages; proxy_cache_key $uri; proxy_cache_valid 1h;"
        " proxy_ignore_headers Set-Cookie; proxy_pass http://django$uri; }"
    )
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/cached/"}
    assert get_page("/cached/").probe_status == "passed"


def test_page_is_probed_again_as_it_ages_and_an_error_changes_nothing(site, start_proxy, advance_clock):
    add_pages(site, "/a/", "/b/", "/c/")
    start_proxy("location /c/ { return 403; }")
    run_crawl_cycle()
    add_pages(site, "/a/", "/b/", "/c/", "/new/")
    start_proxy("location /a/ { return 401; } location ~ ^/(b|c|new)/ { return 503; }")
    advance_clock(1000)
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/b/"}


def test_pages_from_before_the_probe_are_probed_in_the_next_cycle(site, start_proxy):
    add_pages(site, "/a/", "/b/")
    run_crawl_cycle()
    start_proxy("location /a/ { return 401; }")
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/b/"}


@pytest.mark.parametrize("fix", ["firewall", "setting"])
def test_only_sitemap_pages_are_recommended_if_the_proxy_blocks_bots(
    site, start_proxy, configure, advance_clock, fix
):
    add_pages(site, "/listed/", "/linked/")
    site["/sitemap.xml"] = build_sitemap("/listed/")
    start_proxy("if ($http_user_agent ~ bot) { return 403; }")
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/listed/"}
    assert "proxy" in explain_exclusion(get_page("/linked/"))
    finding = get_findings()["probe"]
    assert all(part in finding.message + finding.fix for part in ("HTTP 403", "back: 2", "PROBE_PUBLIC_URLS"))
    if fix == "firewall":
        start_proxy()
    else:
        configure(PROBE_PUBLIC_URLS=False)
    advance_clock(301)
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/listed/", "/linked/"}
    assert "probe" not in get_findings()


def test_outage_of_the_proxy_admits_no_page_and_hides_none(site, start_proxy, advance_clock):
    add_pages(site, "/a/", "/staff/")
    start_proxy("location /staff/ { return 401; }")
    run_crawl_cycle()
    site.update({"/sitemap.xml": build_sitemap("/staff/", "/new/"), "/new/": build_html("New")})
    start_proxy("return 444;")
    recrawl_site()
    assert get_recommendable_paths() == {"/", "/a/"}
    advance_clock(2 * DAY)
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/a/", "/new/"}


def test_wildcard_hosts_give_no_origin(site, settings, monkeypatch):
    monkeypatch.setattr(probe, "is_test_run", lambda: False)
    settings.ALLOWED_HOSTS = ["*"]
    add_pages(site, "/listed/", "/linked/")
    site["/sitemap.xml"] = build_sitemap("/listed/")
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/listed/"}
    assert "names a public host" in get_findings()["probe"].message
    assert allow_page(get_page("/linked/"))


@pytest.mark.parametrize(
    ("values", "is_required"),
    [
        ({"ALLOWED_HOSTS": ["localhost"]}, True),
        ({"ALLOWED_HOSTS": ["*", "example.com"]}, True),
        ({"ALLOWED_HOSTS": ["*"], "DEBUG": True}, False),
        ({"ALLOWED_HOSTS": ["*"], "RECOMMENDER": {"PROBE_PUBLIC_URLS": False}}, False),
        ({"ALLOWED_HOSTS": ["*"], "RECOMMENDER": {"SITE_URL": "https://shop.test:8443"}}, False),
        ({"ALLOWED_HOSTS": ["localhost", "testserver", ".example.com", "a.invalid"]}, False),
    ],
)
def test_settings_that_need_no_probe(settings, monkeypatch, values, is_required):
    for name, value in values.items():
        setattr(settings, name, value)
    assert not probe.is_probe_required()
    monkeypatch.setattr(probe, "is_test_run", lambda: False)
    assert probe.is_probe_required() == is_required


def test_origin_is_the_first_public_host_in_the_settings(settings):
    # This only lists the origins. The test runner turns the probe off.
    settings.ALLOWED_HOSTS = [
        "localhost",
        "web",
        "10.0.0.5",
        "app.paas.internal",
        "192.31.196.2",
        ".paas.alt",
        "www.shop.alt",
        "shop.alt",
        "b.alt",
    ]
    hosts = ["www.shop.alt", "shop.alt"]
    assert probe.list_public_origins("") == [
        f"{scheme}://{host}" for scheme in ("https", "http") for host in hosts
    ]
    assert probe.list_public_origins("b.alt") == ["https://b.alt", "http://b.alt"]
    assert probe.list_public_origins("tenant.paas.alt") == []


def test_middleware_answers_only_a_fresh_token_for_the_same_path(site, client, advance_clock):
    site["*"] = build_html("Any")
    query = f"?{probe_protocol.PARAMETER}={probe_protocol.create_token('/a/')}"
    response = client.get(f"/a/{query}")
    assert (response.status_code, response["Cache-Control"], get_requested_paths()) == (202, "no-store", [])
    assert client.get(f"/b/{query}").status_code == client.get(f"/a/{query}x").status_code == 200
    advance_clock(301)
    assert client.get(f"/a/{query}").status_code == 200


@pytest.mark.parametrize("header", ["Authorization", "X-Forwarded-User"])
def test_page_that_only_visitors_with_credentials_open_is_hidden(site, advance_clock, header):
    def visit_and_mine(*paths, headers=None):
        visitor = create_browser_client()
        for path in paths:
            visitor.get(path, headers=headers)
        advance_clock(3600)
        call_command("recommender_mine", verbosity=0)

    add_pages(site, "/a/", "/b/", "/staff/")
    visit_and_mine("/a/", "/staff/", headers={header: "alice"})
    assert "/staff/" in get_recommendable_paths()
    visit_and_mine("/a/")
    assert get_recommendable_paths() == {"/", "/a/", "/b/"}
    assert "credentials" in explain_exclusion(get_page("/staff/"))


def test_links_of_a_page_that_needs_credentials_make_no_page_public(site):
    def record_view_and_crawl(path, has_credentials):
        record_page_views("", [(get_page(path).pk, has_credentials)])
        run_crawl_cycle()

    add_pages(site, "/a/", "/staff/", "/staff/salaries/", "/staff/open-day/")
    site["/"] = build_html("Home", "/a/", "/staff/")
    site["/staff/"] = build_html("Staff", "/staff/salaries/", "/staff/open-day/")
    run_crawl_cycle()
    for path, has_credentials in ("/", True), ("/staff/", True), ("/a/", False):
        record_view_and_crawl(path, has_credentials)
    assert get_recommendable_paths() == {"/a/"}
    record_view_and_crawl("/staff/open-day/", has_credentials=False)
    assert get_recommendable_paths() == {"/a/", "/staff/open-day/"}
    record_view_and_crawl("/staff/", has_credentials=False)
    assert get_recommendable_paths() == site.keys() - {"/"}
