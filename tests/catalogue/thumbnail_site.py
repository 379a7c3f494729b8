"""Crawls a page that uses easy-thumbnails, and prints what is stored after each of two crawls."""

import json
import sys
from pathlib import Path

from PIL import Image

from tests.integrations import project


def serve_photo(request):
    from django.contrib.auth.models import Group
    from django.http import HttpResponse
    from django.template import engines

    Group.objects.create(name="discarded")
    source = '{% load thumbnail %}<title>Photo</title><img src="{% thumbnail "photo.png" 200x200 %}">'
    return HttpResponse(engines["django"].from_string(source).render())


def crawl_twice(directory):
    from django.contrib.auth.models import Group
    from django.urls import path
    from easy_thumbnails.models import Source, Thumbnail

    from recommender.catalogue.crawler.cycle import run_crawl_cycle
    from recommender.models.pages import Page

    project.urlpatterns.append(path("", serve_photo))
    Image.new("RGB", (400, 400)).save(directory / "photo.png")
    for _ in range(2):
        run_crawl_cycle(again=True)
        yield {
            "row_counts": [model.objects.count() for model in (Source, Thumbnail, Group)],
            "file_times": {file.name: file.stat().st_mtime_ns for file in directory.glob("photo.png.*")},
            "image": Page.objects.get().image,
        }


if __name__ == "__main__":
    apps = [f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions", "messages")]
    project.start_project("thumbnails", sys.argv[1], [*apps, "easy_thumbnails"], [])
    print(json.dumps(list(crawl_twice(Path(sys.argv[1])))))
