"""Editors' overrides of the recommendations. In a pattern, `*` matches any text."""

from django.db import models
from django.utils.encoding import uri_to_iri
from django.utils.translation import gettext_lazy as _

from recommender.models.base import BaseModel
from recommender.models.pages import PageType
from recommender.models.projects import ProjectQuerySet
from recommender.models.state import State
from recommender.url_normalization import MAX_PATH_LENGTH


class Dashboard(State):
    """A proxy that provides the dashboard's admin entry and permissions."""

    class Meta:
        proxy = True
        default_permissions = ("view", "change")
        verbose_name = _("dashboard")
        verbose_name_plural = _("dashboard")


class Override(BaseModel):
    """No pattern is unique, since a conflict would reveal a hidden path to the editor who guessed it."""

    # None applies to every project, as does an override that code or version 0.1 created.
    project = models.CharField(max_length=253, null=True, editable=False)  # noqa: DJ001
    # The primary key of the user who last saved it, who may see it even if it names a hidden page.
    author = models.CharField(max_length=255, editable=False, db_default="")

    objects = ProjectQuerySet.as_manager()  # type: ignore[misc]

    class Meta:
        abstract = True


class Block(Override):
    pattern = models.CharField(_("page or pattern"), max_length=MAX_PATH_LENGTH)

    class Meta:
        verbose_name = _("block")
        verbose_name_plural = _("blocks")

    def __str__(self) -> str:
        return uri_to_iri(self.pattern)


class TypeOverride(Override):
    """Corrects the type of the matching pages. Call `apply_type_overrides` after changing one."""

    pattern = models.CharField(_("page or pattern"), max_length=MAX_PATH_LENGTH)
    page_type = models.CharField(_("page type"), max_length=10, choices=PageType)

    class Meta:
        verbose_name = _("page type correction")
        verbose_name_plural = _("page type corrections")

    def __str__(self) -> str:
        return f"{uri_to_iri(self.pattern)}: {self.get_page_type_display()}"


class Pin(Override):
    pattern = models.CharField(_("on page or section"), max_length=MAX_PATH_LENGTH)
    # A path as `normalize_path` returns it, on the site of the page that shows the link.
    target = models.CharField(_("link to"), max_length=MAX_PATH_LENGTH)
    starts = models.DateTimeField(_("from"), null=True, blank=True)
    ends = models.DateTimeField(_("until"), null=True, blank=True)

    class Meta:
        verbose_name = _("pin")
        verbose_name_plural = _("pins")

    def __str__(self) -> str:
        return f"{uri_to_iri(self.pattern)} → {uri_to_iri(self.target)}"
