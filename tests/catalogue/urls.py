"""A site whose pages each test writes for itself."""

from django.contrib import admin
from django.http import Http404, HttpResponse
from django.urls import path, re_path

PAGES = {}
REQUESTS = []


def serve_page(request, **arguments):
    REQUESTS.append(request)
    names = [f"//{request.get_host()}{request.path}", request.get_full_path(), request.path, "*"]
    page = next((PAGES[name] for name in names if name in PAGES), None)
    if page is None:
        raise Http404
    page = page(request) if callable(page) else page
    return HttpResponse(page) if isinstance(page, str) else page


urlpatterns = [
    path("admin/", admin.site.urls),
    path("leave/", serve_page, name="account_logout"),
    path("outlet/", serve_page, name="catalog_outlet"),
    path("share/<str:token>/", serve_page),
    path("lists/<slug:name>/", serve_page),
    re_path("", serve_page),
]
