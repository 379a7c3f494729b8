import gettext
import re

import pytest
from django.template.loader import render_to_string
from django.utils import translation

from recommender import Link
from recommender.serving.headings import HEADINGS
from recommender.serving.links import REASONS
from tests.conftest import ROOT

APP = ROOT / "recommender"


@pytest.mark.parametrize("language", ["de", "es", "fr"])
def test_visitor_facing_strings_are_translated_and_compiled(language):
    with translation.override(None):
        message_ids = set(map(str, [*REASONS.values(), *HEADINGS.values()]))
    for template in APP.glob("templates/recommender/*.html"):
        message_ids.update(
            text for _, text in re.findall(r"""{% translate (['"])(.*?)\1""", template.read_text())
        )
    source = (APP / f"locale/{language}/LC_MESSAGES/django.po").read_text(encoding="utf-8")
    translations = dict(re.findall(r'msgid "(.+)"\nmsgstr "(.+)"', source))
    assert translations.keys() >= message_ids
    compiled = gettext.translation("django", APP / "locale", [language])
    assert {text: compiled.gettext(text) for text in translations} == translations


def test_cards_follow_the_active_language():
    with translation.override("de"):
        html = render_to_string("recommender/cards.html", {"links": [Link("/a/", "A", kind="next")]})
    assert "Empfohlene Seiten" in html
    assert "Oft danach angesehen" in html
