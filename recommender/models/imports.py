"""The importer's state, apart from the visits."""

from django.db import models

from recommender.models.base import BaseModel


class UntimedFile(BaseModel):
    """A file without times, whose visits are all stored."""

    digest = models.CharField(max_length=64, primary_key=True)
    # The time that its visits were given, by which they are found again.
    started = models.BigIntegerField()


def format_visit_id(visit: int) -> str:
    """Return the id that an export gives a stored visit, by which an import detects it."""
    return f"r{visit}"
