"""The dashboard's user and admin: permissions, URLs, and the pages that the user may see."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any, ClassVar, NamedTuple
from urllib.parse import urlencode

from django.http import HttpRequest
from django.utils.encoding import uri_to_iri
from django.utils.translation import gettext as _

from recommender.conf import get_config
from recommender.database import MAX_PARAMETERS
from recommender.models.pages import RECOMMENDABLE_STATUSES, Host, Page, PageQuerySet
from recommender.models.projects import get_current_project, get_project_sites, match_sites
lazy from recommender.dashboard.path_index import PathIndex

_PATH = re.compile(r"(?<!/)/(?!/)[^\s`]+")


class PageLabel(NamedTuple):
    title: str
    path: str = ""
    # The URL of the page's report.
    url: str = ""

    @property
    def readable_path(self) -> str:
        return uri_to_iri(self.path)


@dataclass
class DashboardContext(ABC):
    """One request to the dashboard. Each admin has a subclass."""

    base_template: ClassVar[str]
    request: HttpRequest

    @abstractmethod
    def reverse_url(self, name: str, arguments: tuple[object, ...]) -> str: ...

    @abstractmethod
    def log_change(self, description: str) -> None:
        """Add an entry to this admin's audit log."""

    def get_base_context(self) -> dict[str, Any]:
        """Return the variables that `base_template` needs."""
        return {}

    def has_permission(self, codename: str) -> bool:
        return self.request.user.has_perm(f"recommender.{codename}")

    @cached_property
    def can_change(self) -> bool:
        return self.has_permission("change_dashboard")

    @property
    def can_view(self) -> bool:
        return self.can_change or self.has_permission("view_dashboard")

    def can_view_model(self, model_name: str) -> bool:
        return self.has_permission(f"view_{model_name}") or self.has_permission(f"change_{model_name}")

    def get_url(self, name: str, *arguments: object, **query: object) -> str:
        path = self.reverse_url(f"recommender_{name}", arguments)
        return f"{path}?{urlencode(query)}" if query else path

    def get_current_url(self, **changes: Any) -> str:
        """Return the current URL with the query parameters in `changes` replaced."""
        return f"?{urlencode(self.request.GET.dict() | changes)}"

    def get_integer(self, parameter: str) -> int:
        value = self.request.GET.get(parameter, "")
        return int(value) if value.isdecimal() and len(value) < 10 else 0

    @cached_property
    def project(self) -> str:
        return get_current_project()

    @cached_property
    def sites(self) -> list[str]:
        """This project's sites. Unlike `match_sites`, a filter on them can use the indexes of Page."""
        hosts = Host.objects.filter(match_sites(self.project))
        return sorted({self.project, *hosts.values_list("site", flat=True)})

    @cached_property
    def is_database_shared(self) -> bool:
        return bool(self.project) or any(get_project_sites().values())

    def get_pages(self, **lookups: Any) -> PageQuerySet:
        """Select among this project's pages, hidden ones included."""
        return Page.objects.filter(site__in=self.sites, **lookups)

    def get_recommendable_pages(self) -> PageQuerySet:
        return self.get_pages(status__in=RECOMMENDABLE_STATUSES)

    def get_visible_pages(self) -> PageQuerySet:
        """A path that is not recommendable may hold a token, so it needs `change_dashboard`."""
        return self.get_pages() if self.can_change else self.get_recommendable_pages()

    @cached_property
    def visible_paths(self) -> PathIndex:
        return PathIndex(self)

    def can_see_path(self, path: str) -> bool:
        """Check EXCLUDE, which a page's status reflects only after the next crawl."""
        return self.can_change or not get_config().excludes(path)

    def mask_paths(self, message: str) -> str:
        """Redact the paths in `message`, unless the user has `change_dashboard`."""
        return message if self.can_change else _PATH.sub("/…", message)

    def get_labels(self, ids: Collection[int]) -> dict[int, PageLabel]:
        """Map each of `ids` to its label, masking hidden pages. All tables and diagrams use this."""
        labels = dict.fromkeys(ids, PageLabel(_("A hidden page")))
        list_url = self.get_url("dashboard_pages")
        for batch in batched(labels, MAX_PARAMETERS):
            rows = self.get_visible_pages().filter(id__in=batch).values_list("id", "site", "path", "title")
            for page_id, site, path, title in rows:
                if self.can_see_path(path):
                    labels[page_id] = PageLabel(
                        title or uri_to_iri(path), site + path, f"{list_url}{page_id}/"
                    )
        return labels
