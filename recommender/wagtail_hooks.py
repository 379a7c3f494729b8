"""Wagtail's hook discovery imports this module."""

from django.apps import apps

if apps.is_installed("wagtail.admin"):
    from recommender.integrations.wagtail import hooks  # noqa: F401
