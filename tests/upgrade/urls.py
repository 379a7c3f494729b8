from django.http import HttpResponse
from django.template import engines
from django.urls import include, path
from django.views.generic import RedirectView

NAMES = ["ash", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple", "oak", "pine", "rowan", "yew"]
PATHS = [f"/trees/{name}/" for name in NAMES]
TEMPLATE = """{% load recommender %}<html lang="en"><title>{{ name }}</title><main><h1>{{ name }}</h1>
<p>How to recognize {{ name }} by its bark, its leaves and its seeds, and where it grows best.</p>
{% for link in links %}<a href="{{ link }}">{{ link }}</a>{% endfor %}</main>{% recommendations %}"""


def render_page(request, name, links=()):
    return HttpResponse(
        engines["django"].from_string(TEMPLATE).render({"name": name, "links": links}, request)
    )


urlpatterns = [
    path("recommender/", include("recommender.urls")),
    path("", render_page, {"name": "trees", "links": [*PATHS, "/quercus/"]}),
    path("quercus/", RedirectView.as_view(url="/trees/oak/", permanent=True)),
    path("landing/", render_page, {"name": "landing"}),
    *(path(f"trees/{name}/", render_page, {"name": name}) for name in NAMES),
]
