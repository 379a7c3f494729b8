"""Cached fragments give the same HTML as rendering the whole template."""

import pytest
from django.template.loader import render_to_string

from recommender import Link
from recommender.serving.placeholders import Placeholder
from recommender.serving.query import build_query
from recommender.serving.rendering import render_links, runs_host_code

LINKS = [
    Link('/a/?x=1&y="2"', "<b>100%s</b> {0}", kind="next", description="One two three", image="/a.png"),
    Link("/b/", 1984, score=0.5, damping=0.5),
    Link("/c/", "é", kind="popular"),
]
LOOP = "{%% for link in links %%}%s{%% endfor %%}"
SOURCES = {
    "plain": ("50% " + LOOP % "{{ link.title }} 5% {{ link.url }}", True),
    "filters": ("{% if links %}" + LOOP % "{{ link.description|truncatewords:2 }}" + "{% endif %}", True),
    "counter": (LOOP % "{{ forloop.counter }}", False),
    "score": (LOOP % "{{ link.score }}", False),
    "length": ("{{ links|length }}" + LOOP % "{{ link.url }}", False),
    "cycle": (LOOP % "{% cycle 'a' 'b' %}", False),
    "unescaped": ("{% autoescape off %}" + LOOP % "{{ link.title }}" + "{% endautoescape %}", False),
    "two-loops": (LOOP % "{{ link.url }}" * 2, False),
    "dead-loop": ("{% if 0 %}" + LOOP % "{{ link.url }}" + "{% endif %}", False),
    "recommender/list.html": (None, True),
    "recommender/cards.html": (None, True),
    "recommender/trail.html": (None, True),
}


@pytest.mark.parametrize("name", SOURCES)
def test_output_equals_the_templates(name, template_directory):
    source, is_cached = SOURCES[name]
    if source:
        (template_directory / name).write_text(source)
    placeholder = Placeholder(build_query(), name, "en")
    assert runs_host_code(placeholder) is not is_cached
    for links in LINKS[::2], LINKS, LINKS[::-1], [Link("/b/", "Renamed", score=0.25)]:
        assert render_links(placeholder, links) == render_to_string(name, {"links": links})
