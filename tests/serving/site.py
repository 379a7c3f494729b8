"""A test site with one view for each way to render and cache a page."""

import gzip

from django.contrib import admin
from django.db import transaction
from django.http import HttpResponse, HttpResponseNotFound, JsonResponse, StreamingHttpResponse
from django.template import engines
from django.urls import include, path, re_path
from django.views.decorators.cache import cache_control, cache_page

import recommender

TAG = "{% recommendations count=2 %}"
VIEW_NAMES = ["cached", "public", "fragment", "async", "view", "transaction", "stream", "encoded", "user"]
rendered_paths = []


def render_html(request, source=TAG):
    rendered_paths.append(request.path)
    source = request.headers.get("X-Template", source)
    page = f"{{% load cache recommender %}}<!doctype html><title>T</title><main>{source}</main>{'x' * 300}"
    return engines["django"].from_string(page).render({}, request)


def serve_page(request, **kwargs):
    response = HttpResponse(render_html(request))
    # The request's X-Response-* headers become the response's.
    for name, value in request.headers.items():
        if name.startswith("X-Response-"):
            response[name.removeprefix("X-Response-")] = value
    return response


async def serve_async_page(request):
    return HttpResponse(render_html(request))


def serve_with_user(request):
    return HttpResponse(render_html(request) + str(request.user.is_staff))


def serve_recommend(request):
    rendered_paths.append(request.path)
    return HttpResponse("".join(f'<a href="{link.url}">' for link in recommender.recommend(request, 2)))


def stream_history(request):
    def iter_links():
        for link in recommender.recommend(request, strategy="recently_viewed"):
            yield f'<a href="{link.url}">'

    return StreamingHttpResponse(iter_links(), headers={"Cache-Control": request.GET["control"]})


def serve_in_transaction(request):
    from django.contrib.auth.models import Group

    with transaction.atomic():
        body = render_html(request)
        Group.objects.create(name="written after the tag")
    return HttpResponse(body)


def serve_encoded(request):
    return HttpResponse(
        gzip.compress(render_html(request).encode())[::-1], headers={"Content-Encoding": "br"}
    )


urlpatterns = [
    path("script.js", lambda request: HttpResponse(";", "text/javascript")),
    path("admin/", admin.site.urls),
    path("recommender/", include("recommender.urls")),
    re_path(r"^(?:[A-Z]|any/.*|fr/.*|blog/.*)/$", serve_page),
    path("cached/", cache_page(60)(serve_page)),
    path("public/", cache_control(public=True, max_age=60)(serve_page)),
    path(
        "fragment/",
        lambda request: HttpResponse(render_html(request, f"{{% cache 60 f %}}{TAG}{{% endcache %}}")),
    ),
    path("plain/", lambda request: HttpResponse(render_html(request, ""))),
    path("async/", serve_async_page),
    path("user/", serve_with_user),
    path("view/", cache_control(public=True, s_maxage=60)(cache_page(60)(serve_recommend))),
    path("transaction/", serve_in_transaction),
    path("stream/", lambda request: StreamingHttpResponse([render_html(request)])),
    path("history/", stream_history),
    path("encoded/", serve_encoded),
    path("json/", lambda request: JsonResponse({})),
    path("gone/", lambda request: HttpResponseNotFound(render_html(request))),
    path(
        "cookies/", lambda request: JsonResponse([request.COOKIES, request.headers.get("Cookie")], safe=False)
    ),
    path("groups/<int:pk>/", serve_page, name="group"),
    path("users/<int:pk>/", serve_page, name="user"),
]
