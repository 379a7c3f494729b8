"""Settings of a small site that runs unchanged on each release and on this code."""

import json
import os

SECRET_KEY = "upgrade"
ALLOWED_HOSTS = ["testserver"]
ROOT_URLCONF = "tests.upgrade.urls"
STATIC_URL = "/static/"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "recommender"]
MIDDLEWARE = ["recommender.middleware.RecommenderMiddleware"]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
DATABASES = {"default": json.loads(os.environ["UPGRADE_DATABASE"])}
RECOMMENDER = {"REDIS_URL": os.environ["UPGRADE_REDIS_URL"], "HOLDOUT": 0.25}
