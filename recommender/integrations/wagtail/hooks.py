"""Adds the dashboard to Wagtail's admin."""

from typing import Any

from django.contrib.auth.models import Permission
from django.db.models import QuerySet
from django.db.models.signals import pre_save
from django.http import HttpRequest
from django.urls import URLResolver, include, path, reverse
from django.utils.translation import gettext_lazy as _
from django.views.generic import RedirectView
from wagtail import hooks
from wagtail.admin.menu import MenuItem
from wagtail.models import ModelLogEntry

from recommender import compat
from recommender.dashboard import history
from recommender.integrations.wagtail import context
lazy from recommender.dashboard import routing
lazy from recommender.integrations.wagtail import side_panel, views


class DashboardMenuItem(MenuItem):  # type: ignore[misc]
    def is_shown(self, request: HttpRequest) -> bool:
        return context.WagtailContext(request).can_view


def get_admin_urls() -> list[URLResolver]:
    """Mount the dashboard at the same paths as in Django's admin."""
    # Wagtail calls this hook once, when its admin's views can be imported.
    compat.add_wagtail_side_panel(lambda page, request: side_panel.create_side_panel(page, request))
    routes = routing.iter_routes(context.WagtailContext)
    patterns = [
        path("", RedirectView.as_view(pattern_name="recommender_dashboard_changelist")),
        *(path(f"dashboard/{route}", view, name=name) for route, view, name in routes),
        *views.iter_override_urls(),
    ]
    return [path("recommender/", include(patterns))]


def create_menu_item() -> DashboardMenuItem:
    url = reverse("recommender_dashboard_changelist")
    return DashboardMenuItem(_("Recommender"), url, name="recommender", icon_name="link", order=8000)


def get_permissions() -> QuerySet[Permission]:
    model_names = ("dashboard", "block", "pin", "typeoverride")
    return Permission.objects.filter(
        content_type__app_label="recommender", content_type__model__in=model_names
    )


def register_log_action(actions: Any) -> None:
    actions.register_action(context.LOG_ACTION, _("Change the recommender"), _("Changed the recommender"))


hooks.register("register_admin_urls", get_admin_urls)
hooks.register("register_admin_menu_item", create_menu_item)
hooks.register("register_permissions", get_permissions)
hooks.register("register_log_actions", register_log_action)
pre_save.connect(context.conceal_label, ModelLogEntry)
history.LOG_READERS.append(context.iter_log_entries)
