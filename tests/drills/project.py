"""Settings and URLs of the site under load. The drill passes its servers in the environment."""

import json
import os
import time

from django.db import transaction
from django.http import HttpResponse
from django.template import engines
from django.urls import include, path
from django.utils.functional import SimpleLazyObject
lazy from django.contrib.auth.models import Group

from recommender import sqlite_locking
from tests.settings import *  # noqa: F403

PAGE_COUNT = 40
_values = json.loads(os.environ["DRILL"])
DATABASES = {"default": _values["database"]}
RECOMMENDER = {
    "REDIS_URL": _values["redis"],
    "TRUSTED": ["^/page/"],
    "VISIT_TIMEOUT": 5,
    "PROBE_PUBLIC_URLS": False,
}
ROOT_URLCONF = __name__
sqlite_locking.STARVATION_TIMEOUT = 2

_template = SimpleLazyObject(
    lambda: engines["django"].from_string("{% load recommender %}{% recommendations %}")
)


def serve_home(request):
    return HttpResponse("".join(f'<a href="/article/{number}/">{number}</a>' for number in range(300)))


def serve_article(request, number):
    return HttpResponse(f"<title>Article {number}</title><p>{number} of {Group.objects.count()}</p>")


@transaction.non_atomic_requests
def serve_page(request, number):
    return HttpResponse(_template.render({}, request))


def read_slowly(request):
    count = Group.objects.count()
    time.sleep(1)
    return HttpResponse(count)


def read_then_write(request):
    with transaction.atomic():
        count = Group.objects.count()
        time.sleep(0.005)
        Group.objects.create(name=count)
    return HttpResponse(count)


def write_while_iterating(request):
    for group in Group.objects.order_by("pk")[:3].iterator(chunk_size=1):
        time.sleep(0.002)
        group.save()
    return HttpResponse()


urlpatterns = SimpleLazyObject(
    lambda: [
        path("", serve_home),
        path("article/<int:number>/", serve_article),
        path("page/<int:number>/", serve_page),
        path("read/", read_slowly),
        path("write/", read_then_write),
        path("iterate/", write_while_iterating),
        path("recommender/", include("recommender.urls")),
    ]
)
