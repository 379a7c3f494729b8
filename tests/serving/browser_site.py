"""The pages that Chromium visits. A page whose name is lowercase may be stored by proxies."""

from importlib.resources import files

from django.http import HttpResponse
from django.template import engines
from django.urls import include, path
from django.views.decorators.cache import cache_page
from django.views.decorators.csrf import csrf_exempt

from recommender import record_conversion
from tests.serving.site import rendered_paths

PAGE = """{%% load recommender %%}<!doctype html><html><head><title>%(name)s</title>
<link rel="icon" href="data:,"><link rel="stylesheet" href="/site.css">%(head)s</head>
<body hx-boost="true" hx-boost:inherited="true"><h1>%(name)s</h1>
<a id="H" href="/web/H/">H</a> <a id="shared" href="/web/shared/">shared</a>
<a id="bare" href="/web/bare/">bare</a>
<a id="Untagged" href="/web/Untagged/">Untagged</a>
<a id="untagged" href="/web/untagged/">untagged</a> %(tag)s</body></html>"""
TAGS = {"Untagged": "", "untagged": "", "bare": "{% recommender_script %}"}
HEADS = {
    "htmx-2": '<meta name="htmx-config" content=\'{"includeIndicatorStyles":false}\'>'
    '<script src="/htmx-2.js"></script>',
    "htmx-4": '<script src="/htmx-4.js"></script>',
    "prefetch": '<script type="speculationrules">{"prefetch": [{"urls": ["/web/Untagged/"]}]}</script>',
}
HEADERS = {"varied": {"Vary": "Cookie"}, "Esi": {"Surrogate-Control": 'content="ESI/1.0"'}}
SERVICE_WORKER = "onfetch = (event) => event.respondWith(fetch(event.request));"
options = {}


def serve_page(request, name):
    rendered_paths.append(request.path)
    tag = TAGS.get(name, options.get("tag", "{% recommendations count=2 %}"))
    source = PAGE % {"name": name, "head": HEADS.get(options.get("head"), ""), "tag": tag}
    response = HttpResponse(
        engines["django"].from_string(source).render({}, request), headers=HEADERS.get(name)
    )
    if name.islower() and name != "nonce":
        response["Cache-Control"] = "public, max-age=0, s-maxage=60"
    return response


@csrf_exempt
def check_out(request):
    record_conversion(request, "order", ["/web/B/"], 5)
    return HttpResponse()


def serve_stylesheet(request):
    rendered_paths.append(request.path)
    return HttpResponse("h1 { margin: 0 }", "text/css")


def serve_htmx(request, version):
    return HttpResponse(
        (files("django_htmx") / f"static/django_htmx/htmx-{version}.min.js").read_bytes(), "text/javascript"
    )


urlpatterns = [
    path("web/nonce/", cache_page(60)(serve_page), {"name": "nonce"}),
    path("web/<name>/", serve_page),
    path("checkout/", check_out),
    path("site.css", serve_stylesheet),
    path("htmx-<int:version>.js", serve_htmx),
    path("worker.js", lambda request: HttpResponse(SERVICE_WORKER, "text/javascript")),
    path("recommender/", include("recommender.urls")),
]
