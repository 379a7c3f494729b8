"""The dashboard in a Django admin site."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.contrib import admin
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.sites import all_sites
from django.contrib.contenttypes.models import ContentType
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.loader import render_to_string
from django.urls import URLPattern, path, reverse, reverse_lazy

from recommender.dashboard import routing
from recommender.dashboard.context import DashboardContext
from recommender.models.overrides import Dashboard
lazy from recommender.dashboard import responses
lazy from recommender.dashboard.views import overview

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin


@dataclass
class DjangoAdminContext(DashboardContext):
    base_template = "recommender/admin/django_base.html"
    site: admin.AdminSite
    # True on the admin's app index, which renders the overview but cannot return CSV.
    is_embedded: bool = False

    def __post_init__(self) -> None:
        self.request.current_app = self.site.name

    def reverse_url(self, name: str, arguments: tuple[object, ...]) -> str:
        return reverse(f"admin:{name}", args=arguments, current_app=self.site.name)

    def log_change(self, description: str) -> None:
        LogEntry.objects.create(
            user_id=str(self.request.user.pk),
            content_type=ContentType.objects.get_for_model(Dashboard, for_concrete_model=False),
            object_id="1",
            object_repr=description[:200],
            action_flag=CHANGE,
            change_message=description,
        )

    def get_base_context(self) -> dict[str, Any]:
        return self.site.each_context(self.request)

    def has_permission(self, codename: str) -> bool:
        """Deny permissions on a model that this admin site has not registered, as it has no URLs."""
        model = apps.get_model("recommender", codename.partition("_")[2])
        return self.site.is_registered(model) and super().has_permission(codename)

    def get_current_url(self, **changes: Any) -> str:
        prefix = self.get_url("dashboard_changelist") if self.is_embedded else ""
        return prefix + super().get_current_url(**changes)


class DashboardAdmin(ModelAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Dashboard | None = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        routes = [
            *routing.iter_routes(partial(DjangoAdminContext, site=self.admin_site)),
            # The target of the admin's "Recent actions" links.
            ("<int:object_id>/change/", self._redirect_to_history, "recommender_dashboard_change"),
        ]
        patterns = []
        for route, view, name in routes:
            protected_view = self.admin_site.admin_view(view)
            # LoginRequiredMiddleware would otherwise send staff to the site's login page.
            protected_view.login_url = reverse_lazy("admin:login", current_app=self.admin_site.name)  # type: ignore[attr-defined]
            patterns.append(path(route, protected_view, name=name))
        return patterns

    def _redirect_to_history(self, request: HttpRequest, object_id: int) -> HttpResponse:
        dashboard = DjangoAdminContext(request, self.admin_site)
        return HttpResponseRedirect(dashboard.get_url("dashboard_steering") + "#history")


def render_embedded_overview(request: HttpRequest) -> str:
    for site in list(all_sites):
        if site.name == request.current_app:
            dashboard = DjangoAdminContext(request, site, is_embedded=True)
            if dashboard.can_view:
                context = responses.build_template_context(
                    dashboard, overview.build_report(dashboard), "changelist"
                )
                return render_to_string("recommender/admin/body.html", context, request)
    return ""
