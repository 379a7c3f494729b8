"""An ordinary project's settings, on SQLite unless `--full` has started servers."""

import secrets
from typing import Any

from demo_site import state

state.DATA_DIRECTORY.mkdir(parents=True, exist_ok=True)
_runtime = state.read_json(state.RUNTIME_FILE)

DEBUG = True
SECRET_KEY = state.read_json(state.SECRETS_FILE).get("key") or secrets.token_urlsafe(40)
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "demo_site.urls"
STATIC_URL = "/static/"
TIME_ZONE = "UTC"
LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "/members/"
LOGOUT_REDIRECT_URL = "/"

INSTALLED_APPS = [
    "demo_site",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "recommender",
]
MIDDLEWARE = [
    "recommender.middleware.RecommenderMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "demo_site.views.get_menu_context",
            ]
        },
    }
]

_sqlite = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": state.DATA_DIRECTORY / "demo.sqlite3",
    # The site and the worker write at the same time.
    "OPTIONS": {"init_command": "PRAGMA journal_mode=WAL", "timeout": 20},
}
DATABASES = {"default": _runtime.get("database", _sqlite)}

# Far shorter than the defaults, so that a visit is mined within minutes.
RECOMMENDER: dict[str, Any] = {"VISIT_TIMEOUT": 120, "COLLECT_EVERY": 15, "MINE_EVERY": 30}

if "redis" in _runtime:
    RECOMMENDER["REDIS_URL"] = f"{_runtime['redis']}/1"
    CELERY_BROKER_URL = f"{_runtime['redis']}/0"
