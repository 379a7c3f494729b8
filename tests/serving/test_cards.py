import pytest
from django.contrib.staticfiles import finders
from django.template.loader import render_to_string
from selectolax.lexbor import LexborHTMLParser

from recommender import Link

COVER = "data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg' width='200' height='300'/>"


@pytest.mark.parametrize(
    ("variables", "fit", "ratio"),
    [
        ("", "contain", 1.5),
        ("--recommender-image-fit: cover; --recommender-image-ratio: 1 / 2", "cover", 0.5),
    ],
)
def test_cards_align_under_a_css_reset_and_follow_the_variables(chromium, variables, fit, ratio):
    links = [Link("/a/", "Book", image=COVER, description="Words " * 50), Link("/b/", "No picture")]
    page = chromium.new_page()
    page.set_content(render_to_string("recommender/cards.html", {"links": links}))
    page.add_style_tag(path=finders.find("recommender/cards.css"))
    page.add_style_tag(content=f":root {{ {variables} }} ul {{ display: block }} img {{ width: auto }}")
    image, titles = page.locator("img"), [link.bounding_box() for link in page.locator("a").all()]
    assert image.evaluate("image => getComputedStyle(image).objectFit") == fit
    assert image.bounding_box()["width"] == pytest.approx(ratio * image.bounding_box()["height"], abs=1)
    assert titles[0]["y"] == pytest.approx(titles[1]["y"], abs=1)


@pytest.mark.parametrize("template", ["cards", "list", "trail"])
def test_lists_are_landmarks_that_menu_styles_do_not_match(template):
    html = LexborHTMLParser(render_to_string(f"recommender/{template}.html", {"links": [Link("/a/", "A")]}))
    assert html.css_first(".recommendations[role=navigation][aria-label] a")
    assert not html.css_first("nav")
