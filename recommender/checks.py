"""System checks for installation errors. Each message's hint is the fix.

Celery runs them at start-up, so they use neither the network nor a database; `health` has those checks.
"""

import difflib
import re
from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.conf import settings
from django.contrib.staticfiles import finders
from django.core.checks import CheckMessage, Error, Warning, register
from django.db import connections, router
from django.http.request import split_domain_port, validate_host
from django.template import TemplateDoesNotExist, engines
from django.template.backends.django import DjangoTemplates
from django.urls import NoReverseMatch, get_script_prefix, resolve, reverse
from django.utils.module_loading import import_string

from recommender import conf, database
from recommender.middleware import RecommenderMiddleware

MIDDLEWARE_PATH = "recommender.middleware.RecommenderMiddleware"
REQUEST_PROCESSOR = "django.template.context_processors.request"
URL_INCLUDE = 'path("recommender/", include("recommender.urls"))'

type Messages = Iterator[CheckMessage]


@register("recommender")
def check_installation(**kwargs: Any) -> list[CheckMessage]:
    checks = (
        _check_settings,
        _check_patterns,
        _check_middleware,
        _check_urls,
        _check_templates,
        _check_static_files,
        _check_database,
    )
    return [message for check in checks for message in check()]


def _check_settings() -> Messages:
    config, errors = conf.parse_settings()
    for message, hint in errors:
        yield Error(message, hint, id="recommender.E001")

    for name in dir(settings):
        key = name.removeprefix("RECOMMENDER_")
        if key != name and key.isupper() and hasattr(config, key):
            hint = f"Write it as RECOMMENDER = {{{key!r}: ...}}."
        elif not hasattr(settings, "RECOMMENDER") and difflib.get_close_matches(
            name, ["RECOMMENDER"], 1, 0.9
        ):
            hint = "Rename it to RECOMMENDER."
        else:
            continue
        yield Warning(f"The setting {name} is not read.", hint, id="recommender.W002")

    host = split_domain_port(config.SITE_URL.split("/")[2])[0] if config.SITE_URL else ""
    if host and settings.ALLOWED_HOSTS and not validate_host(host, settings.ALLOWED_HOSTS):
        yield Warning(
            "The host of RECOMMENDER['SITE_URL'] is not in ALLOWED_HOSTS, so no page can be crawled.",
            f"Correct SITE_URL, or add {host!r} to ALLOWED_HOSTS.",
            id="recommender.W003",
        )


def _check_patterns() -> Messages:
    config = conf.parse_settings()[0]
    for key, patterns in ("EXCLUDE", config.EXCLUDE), ("TRUSTED", config.TRUSTED):
        for pattern in patterns:
            if re.match(r"\^\w|https?://", pattern.pattern):
                yield Warning(
                    f"{pattern.pattern!r} in RECOMMENDER[{key!r}] matches no path.",
                    "Paths have no host and start with a slash: write it like '^/account/'.",
                    id="recommender.W004",
                )
    for pattern in config.TRUSTED:
        if re.match(r"(?!https?://)[\w/]", pattern.pattern):
            yield Warning(
                f"{pattern.pattern!r} in RECOMMENDER['TRUSTED'] also matches in the middle of a path, "
                "so it may show private pages.",
                f"Write it as {'^/' + pattern.pattern.removeprefix('/')!r}.",
                id="recommender.W005",
            )


def _is_recommender_middleware(path: str) -> bool:
    try:
        middleware = import_string(path)
    except ImportError:
        return False
    return isinstance(middleware, type) and issubclass(middleware, RecommenderMiddleware)


def _check_middleware() -> Messages:
    indices = [index for index, path in enumerate(settings.MIDDLEWARE) if _is_recommender_middleware(path)]
    if not indices:
        yield Warning(
            "RecommenderMiddleware is not in MIDDLEWARE, so no visit is recorded and no list is personal.",
            f"Add {MIDDLEWARE_PATH!r} as the first entry of MIDDLEWARE.",
            id="recommender.W006",
        )
    elif indices != [0]:
        yield Error(
            "RecommenderMiddleware must be first in MIDDLEWARE, or a cache above it could give one "
            "visitor's links to another.",
            f"Move {settings.MIDDLEWARE[indices[0]]!r} to the top of MIDDLEWARE, and list it only once.",
            id="recommender.E007",
        )


def _check_urls() -> Messages:
    # Django's own checks report a URLconf that cannot load.
    if not getattr(settings, "ROOT_URLCONF", None) or conf.parse_settings()[1]:
        return
    try:
        url = reverse("recommender:links")
    except NoReverseMatch:
        yield Warning(
            "The recommender's URLs are not included, so clicks and views of cached pages are not recorded.",
            f"Add {URL_INCLUDE} to the top of urlpatterns in {settings.ROOT_URLCONF}.",
            id="recommender.W008",
        )
        return
    match = resolve("/" + url.removeprefix(get_script_prefix()))
    if "recommender" not in match.app_names:
        yield Warning(
            f"The URL pattern {match.route!r} answers {url} before the recommender can.",
            f"Move {URL_INCLUDE} to the top of urlpatterns in {settings.ROOT_URLCONF}.",
            id="recommender.W009",
        )


def _check_templates() -> Messages:
    django_engines = [backend.engine for backend in engines.all() if isinstance(backend, DjangoTemplates)]
    if django_engines and not any(
        REQUEST_PROCESSOR in engine.context_processors for engine in django_engines
    ):
        yield Warning(
            "Template contexts lack the request, so {% recommendations %} shows nothing where a context "
            "is copied, as in Wagtail's blocks.",
            f"Add {REQUEST_PROCESSOR!r} to OPTIONS['context_processors'] in TEMPLATES.",
            id="recommender.W010",
        )
    for engine in django_engines:
        try:
            engine.find_template("recommender/list.html")
        except TemplateDoesNotExist:
            continue
        return
    yield Warning(
        "The recommender's templates cannot be found.",
        "Give TEMPLATES a DjangoTemplates backend with 'APP_DIRS': True, or add "
        "'django.template.loaders.app_directories.Loader' to its loaders.",
        id="recommender.W011",
    )


def _check_static_files() -> Messages:
    serves_static_files = apps.is_installed("django.contrib.staticfiles") and settings.STATIC_URL
    if not serves_static_files or not finders.find("recommender/links.js"):
        yield Warning(
            "The recommender's script is not among the static files.",
            "Add 'django.contrib.staticfiles' to INSTALLED_APPS, set STATIC_URL, and keep "
            "AppDirectoriesFinder in STATICFILES_FINDERS.",
            id="recommender.W012",
        )


def _check_database() -> Messages:
    alias, models = database.get_alias(), list(apps.get_app_config("recommender").get_models())
    if alias not in settings.DATABASES or not all(
        router.db_for_write(model) == alias and router.allow_migrate_model(alias, model) for model in models
    ):
        yield Error(
            "DATABASE_ROUTERS does not keep the recommender's tables together in one database.",
            "For the app label 'recommender', return one alias of DATABASES from db_for_read and "
            "db_for_write, and let allow_migrate create the tables there.",
            id="recommender.E013",
        )
    elif connections[alias].vendor not in ("postgresql", "sqlite", "unknown"):
        yield Error(
            f"The recommender's tables cannot live in {connections[alias].display_name}.",
            "Add a PostgreSQL or SQLite database to DATABASES, and a router that sends the app label "
            "'recommender' to it.",
            id="recommender.E014",
        )
