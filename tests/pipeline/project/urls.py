from django.http import HttpResponse
from django.template import engines
from django.urls import include, path, re_path

LETTERS = "ABCDEFG"
ARTICLE = (
    "{% load recommender %}<title>Page {{ letter }}</title><main>{{ letter }}</main>{% recommendations %}"
)


def serve_home(request):
    return HttpResponse("<title>Home</title>" + "".join(f'<a href="/{each}/">{each}</a>' for each in LETTERS))


def serve_article(request, letter):
    return HttpResponse(engines["django"].from_string(ARTICLE).render({"letter": letter}, request))


urlpatterns = [
    path("", serve_home),
    re_path(f"^([{LETTERS}])/$", serve_article),
    path("recommender/", include("recommender.urls")),
]
