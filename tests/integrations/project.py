"""Configures a Django project in this process, and creates test clients for it."""

import re
import sys
import time
from html import unescape
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command

from demo_site.servers import wait_until
from tests.browsers import AGENT

urlpatterns = []
crawled_paths = []


class NoMigrations(dict):
    """Builds the tables straight from the models, in a fifth of the time."""

    def __contains__(self, app):
        return True

    def __missing__(self, app):
        return None


def start_project(name, directory, apps, middleware, context_processors=(), **values):
    processors = ["django.template.context_processors.request", "django.contrib.auth.context_processors.auth"]
    processors += ["django.contrib.messages.context_processors.messages", *context_processors]
    settings.configure(
        SECRET_KEY="tests",
        ALLOWED_HOSTS=["shore.example"],
        DATABASES={
            "default": {
                "ENGINE": "django.db.backends.sqlite3",
                "NAME": f"{directory}/db.sqlite3",
                "ATOMIC_REQUESTS": True,
                "OPTIONS": {"init_command": "PRAGMA synchronous=OFF"},
            }
        },
        MIGRATION_MODULES=NoMigrations(),
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        EMAIL_BACKEND="django.core.mail.backends.locmem.EmailBackend",
        STATIC_URL="/static/",
        MEDIA_URL="/media/",
        MEDIA_ROOT=directory,
        ROOT_URLCONF=__name__,
        TEMPLATES=[
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "DIRS": [Path(__file__).parent / "templates" / name],
                "APP_DIRS": True,
                "OPTIONS": {"context_processors": processors},
            }
        ],
        # The install steps: the app, the middleware first, and below, the URLs.
        INSTALLED_APPS=[*apps, "recommender"],
        MIDDLEWARE=[
            "recommender.middleware.RecommenderMiddleware",
            f"{__name__}.record_crawl_requests",
            "django.middleware.security.SecurityMiddleware",
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.common.CommonMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
            *middleware,
        ],
        **values,
    )
    django.setup()
    from django.urls import include, path

    urlpatterns.append(path("recommender/", include("recommender.urls")))
    call_command("migrate", run_syncdb=True, skip_checks=True, verbosity=0)


def record_crawl_requests(get_response):
    def handle_request(request):
        if "recommender.stranger" in request.META:
            crawled_paths.append(request.path)
        return get_response(request)

    return handle_request


def create_client(user=None):
    from django.test import Client

    client = Client(headers={"host": "shore.example", "user-agent": AGENT})
    if user:
        client.force_login(user)
    return client


def open_pages(client, *paths):
    for path in paths:
        response = client.get(path)
        assert response.status_code == 200, (path, response.status_code)


def get_page_links(path, user=None):
    """The recommendations that a new visitor gets on a page, as {URL: title}."""
    # A page does not wait for a slow database, so on a busy machine the first view may get no links.
    match = wait_until(
        lambda: re.search(r'class="recommendations.*?</ul>', create_client(user).get(path).text, re.S), 10
    )
    links = re.findall(r'<a [^>]*?href="(.*?)".*?>(.*?)</a>', match[0], re.DOTALL)
    return {url: unescape(re.sub("<.*?>", "", title)).strip() for url, title in links}


def get_all_links():
    """Every link that any page may get, as {URL: title}."""
    from recommender import recommend_for
    from recommender.models.pages import Page

    histories = [[path] for path in Page.objects.values_list("path", flat=True)]
    return {link.url: link.title for paths in histories for link in recommend_for(paths, count=50)}


def assert_reports_are_not_imported():
    """A process that has served only visitors must not have imported the report modules."""
    packages = "analytics|dashboard|explanation|exporting|health|importing|mining|pipeline"
    # An admin needs these to build its URLs and run its system checks.
    allowed = r"dashboard(\.(admin|context|forms|history|override_admin|routing))?$"
    unexpected = [name for name in sys.modules if re.match(rf"recommender\.(?!{allowed})({packages})", name)]
    assert not unexpected, sorted(unexpected)


def flush_object_changes():
    """A change that is stored during a page's crawl defers that page to the next cycle."""
    from recommender.capture.buffer import WriteBuffer

    for buffer in WriteBuffer.instances:
        buffer.flush()


def crawl_after_changes(**options):
    from recommender.catalogue.crawler.cycle import run_crawl_cycle

    flush_object_changes()
    run_crawl_cycle(**options)


def mine_after_one_hour():
    """Advance the clock so that live visits expire, then run `recommender_mine`."""
    flush_object_changes()
    now = time.time
    time.time = lambda: now() + 3600
    call_command("recommender_mine", verbosity=0, skip_checks=False)
