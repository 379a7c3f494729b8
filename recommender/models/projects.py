"""Projects: settings files with different SITE_IDs that share one database.

A project's key is that of its default site, so it is empty for the first or only project.
"""

from typing import Self

from django.db.models import Model, Q

from recommender.models.base import BaseQuerySet
from recommender.models.pages import Host
from recommender.url_normalization import MAIN_SITE, SITE_ID_PREFIX, get_site_id_key, resolve_site


def get_project(site: str) -> str:
    return site if site.startswith(SITE_ID_PREFIX) else MAIN_SITE


def get_project_sites() -> dict[str, str]:
    """Map the `get_site_id_key` of each crawled project to its default site."""
    return dict(Host.objects.filter(name__startswith=SITE_ID_PREFIX).values_list("name", "site"))


def get_current_project() -> str:
    return (get_site_id_key() and resolve_site("", get_project_sites())) or MAIN_SITE


def match_sites(project: str) -> Q:
    """Return the condition that a row's `site` belongs to `project`."""
    return Q(site=project) if project else ~Q(site__startswith=SITE_ID_PREFIX)


class ProjectQuerySet[M: Model](BaseQuerySet[M]):
    def filter_local(self) -> Self:
        """Keep the rows of the current project, and those of no project in particular."""
        return self.filter(Q(project=get_current_project()) | Q(project=None))
