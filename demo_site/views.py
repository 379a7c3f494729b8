from random import Random
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import cache_control

from demo_site.library import ARTICLES, PUBLIC_TOPICS, TOPICS


def get_menu_context(request: HttpRequest) -> dict[str, Any]:
    return {"topics": PUBLIC_TOPICS}


def show_topic(request: HttpRequest, topic: str) -> HttpResponse:
    if topic not in TOPICS:
        raise Http404
    return render(request, "demo/topic.html", {"topic": TOPICS[topic]})


def show_article(request: HttpRequest, topic: str, slug: str) -> HttpResponse:
    if slug not in ARTICLES or ARTICLES[slug].topic.slug != topic:
        raise Http404
    return render(request, "demo/article.html", {"article": ARTICLES[slug], "topic": TOPICS[topic]})


@cache_control(public=True, max_age=3600)
def show_illustration(request: HttpRequest, slug: str) -> HttpResponse:
    """An article's drawing, on a landscape in its topic's colours."""
    if slug not in ARTICLES:
        raise Http404
    article, randint = ARTICLES[slug], Random(slug).randint
    hue = article.topic.hue + randint(-14, 14)
    scene = {
        "drawing": article.drawing,
        "hue": hue % 360,
        "glow": (hue + randint(14, 30)) % 360,
        "hills": [[level + randint(-70, 70) for _ in range(4)] for level in (430, 500, 570)],
        "specks": [(randint(0, 1200), randint(0, 400), randint(2, 5)) for _ in range(36)],
    }
    return render(request, "demo/illustration.svg", scene, content_type="image/svg+xml")
