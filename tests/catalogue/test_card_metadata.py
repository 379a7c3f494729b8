"""The description and the image that a page's card gets."""

import pytest

from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.catalogue.extraction.html import parse_html
from tests.catalogue.conftest import build_html, get_page, recrawl_site

PARAGRAPH = "Spring tides follow the new moon and the full moon by about two days."
PHOTO = '<img src="/media/real.jpg">'


def parse_main(content, head=""):
    return parse_html(
        f"<title>Tides</title>{head}<main><h1>Tides</h1>{content}</main>", "http://localhost/a/"
    )


@pytest.mark.parametrize(
    "content",
    [
        '<img src="data:image/gif;base64,R0lG" data-src="/media/real.jpg" width="1" height="1">',
        '<img src="/static/grey.png" data-lazy-src="/media/real.jpg">',
        '<img src="/tiny.jpg" srcset="/small.jpg 300w,/media/real.jpg 600w, /huge.jpg 2000w">',
        '<img data-srcset="/media/real.jpg 1x, /media/double.jpg 2x">',
        '<picture><source srcset="/media/real.jpg"><img src="/static/blank.gif"></picture>',
        f'<a href="/media/original.jpg">{PHOTO}</a>',
        f'<img src="/media/jo.png" width="24" height="24">{PHOTO}',
        f'<img src="/media/jo.png" style="width: 48px">{PHOTO}',
        f'<div class="post-author"><span><img src="/media/jo.png" width="200"></span></div>{PHOTO}',
        f'<img src="https://www.gravatar.example/avatar/1f3e">{PHOTO}',
        f'<img src="https://counter.example.net/na/abc123">{PHOTO}',
        f'<address class="verfasser"><img src="/media/jo.png"></address><p>{PHOTO}</p>',
        f'<figure>{PHOTO}</figure><img src="/media/second.jpg">',
        f'<img src="/media/ad.png" style="display:none">{PHOTO}',
        f'<a href="/other/"><img src="/media/other.jpg"></a>{PHOTO}',
        f'<div class="related-posts"><img src="/media/other.jpg"></div>{PHOTO}',
        '<script type="application/ld+json">{"@type":"Book","image":[{"url":"/media/real.jpg"}]}</script>',
        f'<script type="application/ld+json">{{"@type": </script><img src="http://[bad">{PHOTO}',
    ],
)
def test_first_image_is_the_pages_own_picture(content):
    assert parse_main(content).images[0] == "/media/real.jpg"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('<img src="https://counter.example.net/a.gif" width="1" height="1">', []),
        ('<img src="/media/image_not_found.jpg">', []),
        ('<img src="https://cdn.example.net/a.jpg">', ["https://cdn.example.net/a.jpg"]),
        (
            '<img srcset="https://cdn.example.net/w_600,h_400/a 600w">',
            ["https://cdn.example.net/w_600,h_400/a"],
        ),
        ('<img src="/cover.jpg" width="80" height="120">', ["/cover.jpg"]),
    ],
)
def test_image_candidates(content, expected):
    assert parse_main(content).images == expected


@pytest.mark.parametrize(
    "content",
    [
        f"<p>12 March 2024</p><p>{PARAGRAPH}</p>",
        f'<p class="byline">Written by the harbour master on the twelfth of March.</p><p>{PARAGRAPH}</p>',
        f"<figure><figcaption>The estuary at low water, seen from the wall.</figcaption></figure>{PARAGRAPH}",
        f'<p><a href="/b/">A long link to another page, not a description.</a></p><div>{PARAGRAPH}</div>',
        f"<p>{PARAGRAPH.replace('new moon', '<a href=/moon/>new</a> <b>moon</b>')}</p>",
        f"<p>Geschrieben von Anna Beispiel am <time>12. März 2024</time>.</p><p>{PARAGRAPH}</p>",
        f'<p>Écrit par <a rel="author" href="/anne/">Anne</a> le 12 mars 2024 à Brest.</p><p>{PARAGRAPH}</p>',
        f"<address><p>Anna schreibt seit zehn Jahren über das Wattenmeer.</p></address><p>{PARAGRAPH}</p>",
        f"<pre>{'print(tide) ' * 20}</pre><p>{PARAGRAPH}</p>",
    ],
)
def test_description_falls_back_to_the_first_real_paragraph(content):
    assert parse_main(content, '<meta name="description" content="Tides">').descriptions[0] == PARAGRAPH


def test_long_description_is_cut_at_a_word():
    assert parse_main(f"<p>{'mudflat ' * 100}</p>").descriptions == [" ".join(["mudflat"] * 37) + "…"]
    assert parse_main(f"<p>{'潮汐' * 400}</p>").descriptions == [("潮汐" * 150)[:-1] + "…"]


def test_page_description_and_image_override_sitewide_ones(site):
    head = '<meta name="description" content="A site about the sea.">'
    head += '<meta property="og:image" content="/sea.jpg">'
    notice = "<p>Our office is closed until the second of January.</p>"
    site["/"] = build_html("Home", "/0/", "/1/", "/2/", "/3/", head=head)
    for number in range(4):
        content = f'{notice}<p>{number}: {PARAGRAPH}</p><img src="{number}.jpg">' if number else notice
        site[f"/{number}/"] = f'<html lang="en"><title>Page {number}</title>{head}<main>{content}</main>'
    run_crawl_cycle()
    assert (get_page("/1/").description, get_page("/1/").image) == (f"1: {PARAGRAPH}", "/1/1.jpg")
    assert (get_page("/0/").description, get_page("/0/").image) == ("", "")

    site["/1/"] = site["/1/"].replace("A site about the sea.", "Its own summary.").replace("/sea", "/own")
    recrawl_site()
    assert (get_page("/1/").description, get_page("/1/").image) == ("Its own summary.", "/own.jpg")
