"""Seeded random sites, compared with a naive reference implementation."""

import random
import threading
import time

import pytest
from django.db import connection, transaction
from django.http import HttpResponse

from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.catalogue.pages import withdraw
from recommender.models.pages import Page
from recommender.url_normalization import normalize_path
from tests.catalogue.conftest import (
    build_html,
    build_sitemap,
    get_page,
    get_recommendable_paths,
    get_requested_paths,
    make_status_view,
    recrawl_site,
)


@pytest.mark.parametrize("seed", range(2))
def test_incremental_crawl_matches_a_full_traversal(site, seed):
    generator = random.Random(seed)
    paths = ["/", *(f"/{n}/" for n in range(14))]
    links, ever_linked = dict.fromkeys(paths, ()), {"/", "/robots.txt", "/sitemap.xml"}
    for _ in range(6):
        for path in generator.sample(paths, 8):
            links[path] = (
                generator.sample(paths, generator.randrange(4)) if generator.random() < 0.8 else None
            )
        sitemap_paths = generator.sample(paths, 2)
        site.update(
            {
                path: make_status_view(403) if targets is None else build_html(path, *targets)
                for path, targets in links.items()
            }
        )
        site["/sitemap.xml"] = build_sitemap(*sitemap_paths)
        reachable_paths = {"/", *sitemap_paths}
        for _ in paths:
            reachable_paths |= {link for path in reachable_paths for link in links[path] or ()}
        ever_linked |= reachable_paths | {link for targets in links.values() for link in targets or ()}
        recrawl_site()
        assert get_recommendable_paths() == {path for path in reachable_paths if links[path] is not None}
    assert set(get_requested_paths()) <= ever_linked


def test_malformed_links_headers_and_markup_do_not_stop_a_cycle(site):
    generator = random.Random(0)
    substrings = [
        "/",
        "//",
        "..",
        "?",
        "#",
        "%",
        "%00",
        "%ff",
        "\\",
        "[",
        ":",
        "@",
        "é",
        " ",
        "&#0;",
        "&#xD800;",
        "a",
    ]
    substrings += ["http://localhost", "https://localhost:99999", "ftp://localhost", "?page=٣", "x" * 700]

    def generate_fragment():
        return "".join(generator.choices(substrings, k=generator.randrange(5)))

    def serve_random_page(request):
        head = (
            f'<base href="{generate_fragment()}"><link rel=canonical href="{generate_fragment()}">'
            f'<meta name=og:image content="{generate_fragment()}">'
        )
        charset = generator.choice(["utf-8", "utf-8", "utf-16", "rot13", "idna", "none"])
        page = (
            build_html(generate_fragment(), generate_fragment(), head=head, lang=generate_fragment()).encode()
            + b"\xff\0<svg><nav><nav>"
        )
        headers = {
            "Location": generator.choice([generate_fragment(), generate_fragment() + request.path]),
            "Content-Type": f"text/html; charset={charset}",
        }
        return HttpResponse(page, status=generator.choice([200, 200, 301]), headers=headers)

    site.update(
        {
            "/": build_html("Home", *(f"/{n}/{generate_fragment()}" for n in range(120))),
            "*": serve_random_page,
        }
    )
    site["/robots.txt"] = "".join(
        f"Sitemap: {generate_fragment()}\nDisallow: /z{generate_fragment()}\n" for _ in range(20)
    )
    site["/sitemap.xml"] = build_sitemap(*(generate_fragment().replace("&", "&amp;") for _ in range(40)))
    run_crawl_cycle()
    assert len(get_recommendable_paths()) > 10
    assert not Page.objects.filter(status="queued").exists()
    assert all(normalize_path(path) == path for path in Page.objects.values_list("path", flat=True))


@pytest.mark.django_db(transaction=True)
def test_withdrawal_waits_for_another_writer():
    lock_acquired = threading.Event()

    def hold_write_lock():
        with transaction.atomic():
            Page.objects.create(path="/other/")
            lock_acquired.set()
            time.sleep(0.2)
        connection.close()

    writer = threading.Thread(target=hold_write_lock)
    writer.start()
    lock_acquired.wait()
    withdraw("/a/")
    writer.join()
    assert get_page("/a/").withdrawn
