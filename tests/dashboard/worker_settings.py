"""Settings of a Celery worker for tagged_site.py."""

from tests.pipeline.project.settings import *  # noqa: F403

ROOT_URLCONF = "tests.dashboard.tagged_site"
RECOMMENDER = {"PROBE_PUBLIC_URLS": False}
