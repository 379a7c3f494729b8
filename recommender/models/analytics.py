"""Daily totals of impressions, clicks and experiments. A visit counts on the UTC day that it began.

No key is composite: many projects register every model in the admin, which refuses those.
"""

from django.db import models

from recommender.models.base import BaseModel
from recommender.models.pages import Page
from recommender.models.projects import ProjectQuerySet

ALL_WEEKS = -1
"""The `week` of the rows that hold a page's sums over all its weeks, to avoid summing on each read."""
MAX_LABEL_LENGTH = 200
MAX_CURRENCY_LENGTH = 12


class ProjectTotal(BaseModel):
    project = models.CharField(max_length=253, blank=True, db_default="")
    # Days since 1970.
    day = models.IntegerField()

    objects = ProjectQuerySet.as_manager()  # type: ignore[misc]

    class Meta:
        abstract = True


class DayTotal(ProjectTotal):
    # Visits too short to be stored.
    bounces = models.BigIntegerField()
    views = models.BigIntegerField()
    # Views that showed any link, and those that showed one learnt from visits.
    views_with_links = models.BigIntegerField()
    views_with_learned_links = models.BigIntegerField()

    class Meta(BaseModel.Meta):
        unique_together = [("project", "day")]


class PositionTotal(ProjectTotal):
    position = models.IntegerField()
    reason = models.CharField(max_length=20)
    shown = models.BigIntegerField()
    clicked = models.BigIntegerField()

    class Meta(BaseModel.Meta):
        unique_together = [("project", "day", "position", "reason")]


class PageTotal(BaseModel):
    """Kept by the week, since a row for each page and day would outgrow the visits themselves."""

    week = models.IntegerField()
    # No constraint: the totals of a purged page expire with their week.
    page = models.ForeignKey(
        Page, models.DO_NOTHING, db_column="page", db_constraint=False, db_index=False, related_name="+"
    )
    # Recommendations shown on this page, then recommendations of this page.
    shown = models.BigIntegerField()
    clicked = models.BigIntegerField()
    inbound_shown = models.BigIntegerField()
    inbound_clicked = models.BigIntegerField()

    class Meta(BaseModel.Meta):
        unique_together = [("week", "page")]


class ExperimentTotal(ProjectTotal):
    """The visits in one group of an experiment."""

    # The settings under which the visits were split. Mixing two shares would bias the comparison.
    experiment = models.CharField(max_length=60)
    held_out = models.BooleanField()
    visits = models.BigIntegerField()
    # The sum of their lengths, and of the squares of those.
    pages = models.BigIntegerField()
    sum_of_squares = models.BigIntegerField()
    converting_visits = models.BigIntegerField(db_default=0)

    class Meta(BaseModel.Meta):
        unique_together = [("project", "day", "experiment", "held_out")]


class ExperimentValueTotal(ProjectTotal):
    """A histogram of the values, in one currency, of the visits in one group of an experiment."""

    experiment = models.CharField(max_length=60)
    held_out = models.BooleanField()
    currency = models.CharField(max_length=MAX_CURRENCY_LENGTH, blank=True, db_default="")
    # See `statistics.get_value_bucket`. A histogram lets the report choose the cap on large values later.
    bucket = models.IntegerField()
    visits = models.BigIntegerField()
    value = models.FloatField()
    sum_of_squares = models.FloatField()

    class Meta(BaseModel.Meta):
        unique_together = [("project", "day", "experiment", "held_out", "currency", "bucket")]


class ListTotal(ProjectTotal):
    # The list's strategy, followed by the arguments that distinguish it.
    label = models.CharField(max_length=MAX_LABEL_LENGTH)
    shown = models.BigIntegerField()
    clicked = models.BigIntegerField()

    class Meta(BaseModel.Meta):
        unique_together = [("project", "day", "label")]


class ConversionTotal(ProjectTotal):
    """`day` is that of the conversion itself."""

    name = models.CharField(max_length=MAX_LABEL_LENGTH)
    # The list whose link to one of the items was clicked last; empty if there was no such click.
    label = models.CharField(max_length=MAX_LABEL_LENGTH, blank=True)
    currency = models.CharField(max_length=MAX_CURRENCY_LENGTH, blank=True, db_default="")
    conversions = models.BigIntegerField()
    value = models.FloatField()

    class Meta(BaseModel.Meta):
        unique_together = [("project", "day", "name", "label", "currency")]


class TrafficTotal(BaseModel):
    """The visits that reached a page other than by a recommendation, including one-page visits."""

    day = models.IntegerField()
    page = models.IntegerField()
    visits = models.BigIntegerField()

    class Meta(BaseModel.Meta):
        unique_together = [("day", "page")]
