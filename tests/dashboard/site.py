"""A small site under a strict CSP, with the default admin and some custom ones."""

from django.apps import apps
from django.contrib import admin
from django.http import Http404, HttpResponse
from django.template import RequestContext, Template
from django.urls import include, path

import recommender.admin
from recommender.models.overrides import Block, Pin

SCRIPT, FORMULA = "<script>document.title='owned'</script>", "=1+1"
# Each page's title, and the pages that its main content links to.
PAGES = {
    "": ("Home", "a b c d e café"),
    "a": ("Anchors", "b e"),
    "b": ("Buoys", "c"),
    "c": (SCRIPT, "d"),
    "d": (FORMULA, ""),
    "e": ("Eddies", "a"),
    "café": ("Café society", "a"),
}
TEMPLATE = Template(
    """{% load recommender %}<!doctype html><html lang="en"><title>{{ title }}</title>
    <main><h1>{{ title }}</h1>{% for link in links %}<a href="/{{ link }}/">{{ link }}</a> {% endfor %}</main>
    {% recommendations count=3 %}"""
)


def render_page(request, name=""):
    if name not in PAGES:
        raise Http404
    title, links = PAGES[name]
    return HttpResponse(TEMPLATE.render(RequestContext(request, {"title": title, "links": links.split()})))


def add_strict_csp(get_response):
    def handle_request(request):
        response = get_response(request)
        response["Content-Security-Policy"] = "default-src 'self'"
        return response

    return handle_request


editors, themed = admin.AdminSite("editors"), admin.AdminSite("themed")
themed.app_index_template = "admin/app_index.html"
recommender.admin.register(editors)
recommender.admin.register(themed)
# Other ways to register models on a custom AdminSite.
rebuilt, everything, partial = map(admin.AdminSite, ("rebuilt", "everything", "partial"))
for model, model_admin in admin.site._registry.items():
    rebuilt.register(model, type(model_admin))
everything.register(apps.get_models())
recommender.admin.register(everything)
recommender.admin.register(partial)
partial.unregister([Block, Pin])

urlpatterns = [
    path("admin/", admin.site.urls),
    *(path(f"{site.name}/", site.urls) for site in (editors, themed, rebuilt, everything, partial)),
    path("recommender/", include("recommender.urls")),
    path("favicon.ico", lambda request: HttpResponse(status=204)),
    path("drafts/unlisted/", lambda request: HttpResponse(status=404)),
    path("", render_page),
    path("<name>/", render_page),
]
