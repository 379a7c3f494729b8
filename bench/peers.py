"""The site that the page benchmarks request: with no list, with ours, and with the obvious design's."""

from django import template
from django.apps import apps
from django.db import models
from django.http import HttpResponse
from django.template import engines
from django.urls import include, path

from bench.page_settings import TEMPLATE_NAMES

register = template.Library()

ARTICLE = "<p>" + "Some words of an article. " * 40 + "</p>"


class Rule(models.Model):
    source = models.CharField(max_length=200, db_index=True)
    target = models.CharField(max_length=200)
    title = models.CharField(max_length=200)
    description = models.CharField(max_length=500)
    score = models.FloatField()

    class Meta:
        app_label = "bench"


def recommend_from_session(context):
    """The obvious design: history in the session, one ORM query, and an inclusion tag."""
    request = context.request
    history = request.session["history"] = [*request.session.get("history", []), request.path]
    rules = Rule.objects.filter(source=request.path).exclude(target__in=history).order_by("-score")[:5]
    return {
        "links": [
            {
                "url": rule.target,
                "title": rule.title,
                "description": rule.description,
                "image": "",
                "reason": "Related",
            }
            for rule in rules
        ]
    }


TAGS = {"bare": ""}
for style, template_name in TEMPLATE_NAMES.items():
    register.inclusion_tag(template_name, takes_context=True, name=f"obvious_{style}")(recommend_from_session)
    argument = "" if style == "list" else f' template="{template_name}"'
    TAGS[f"obvious-{style}"] = f"{{% load peers %}}{{% obvious_{style} %}}"
    TAGS[f"ours-{style}"] = f"{{% load recommender %}}{{% recommendations{argument} %}}"
TAGS["ours-model"] = '{% load recommender %}{% recommendations model="auth.Group" %}'
TAGS["obvious-model"] = TAGS["obvious-list"]
_templates = {}


def render_page(request, number):
    tag = request.META["HTTP_X_TAG"]
    if tag not in _templates:
        source = f"<!doctype html><title>{{{{ number }}}}</title><main>{ARTICLE * 10}</main>{TAGS[tag]}"
        _templates[tag] = engines["django"].from_string(source)
    return HttpResponse(_templates[tag].render({"number": number}, request))


urlpatterns = [path("page/<int:number>/", render_page)]
if apps.is_installed("recommender"):
    urlpatterns.append(path("recommender/", include("recommender.urls")))
