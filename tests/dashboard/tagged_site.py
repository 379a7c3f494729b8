"""A site whose pages have different tags. Tests change `pages` to edit it."""

from dataclasses import dataclass, field

from django.contrib import admin
from django.http import Http404, HttpResponse
from django.template import RequestContext, Template
from django.urls import include, path, re_path

BREAD = ["/bread/loaf/", "/bread/rye/", "/bread/spelt/", "/bread/starter/"]
COAST = ["/coast/tides/", "/coast/kelp/", "/coast/dunes/"]


@dataclass
class SitePage:
    title: str
    tag: str = "{% recommendations count=3 %}"
    # Links, and any other markup.
    html: str = ""
    status: int = 200
    headers: dict = field(default_factory=dict)


def format_links(paths):
    return "".join(f'<a href="{path}">{path}</a> ' for path in paths)


def create_pages():
    bread_tag, coast_tag = '{% recommendations count=2 within="/bread/" %}', "{% recommendations count=3 %}"
    return {
        "/": SitePage("Home", "", format_links(["/bread/", "/coast/", "/about/"])),
        "/about/": SitePage("The baker’s story", ""),
        "/bread/": SitePage("Bread", '{% recommendations count=1 within="/bread/" %}', format_links(BREAD)),
        "/coast/": SitePage("Coast", '{% recommendations count=1 exclude="/about/" %}', format_links(COAST)),
        **{path: SitePage(path.split("/")[2].title(), bread_tag) for path in BREAD},
        **{path: SitePage(path.split("/")[2].title(), coast_tag) for path in COAST},
    }


pages = create_pages()


def render_page(request):
    if (page := pages.get(request.path)) is None:
        raise Http404
    text = f"A long paragraph about {page.title}, in many words. " * 12
    template = Template(
        '{% load recommender %}<!doctype html><html lang="en"><title>{{ title }} | Hearth</title>'
        f"<main><h1>{{{{ title }}}}</h1><p>{{{{ text }}}}</p>{page.html}</main>{page.tag}"
    )
    content = template.render(RequestContext(request, {"title": page.title, "text": text}))
    return HttpResponse(content, status=page.status, headers=page.headers)


urlpatterns = [
    path("admin/", admin.site.urls),
    path("recommender/", include("recommender.urls")),
    path("favicon.ico", lambda request: HttpResponse(status=204)),
    re_path(r"^(?!robots|sitemap)(?:.*/)?$", render_page),
]
