from contextlib import suppress
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.contrib.admin.sites import all_sites
from django.core import checks
from django.urls import NoReverseMatch, reverse

from recommender.dashboard.admin import DashboardAdmin
from recommender.dashboard.override_admin import BlockAdmin, PinAdmin, TypeOverrideAdmin
from recommender.models.overrides import Block, Dashboard, Pin, TypeOverride


def register(site: admin.AdminSite) -> None:
    """Add the dashboard to an admin site. The default site has it already."""
    admins: dict[Any, Any] = {
        Dashboard: DashboardAdmin,
        Block: BlockAdmin,
        Pin: PinAdmin,
        TypeOverride: TypeOverrideAdmin,
    }
    for model, admin_class in admins.items():
        # The project may already have registered every model with a default ModelAdmin.
        if site.is_registered(model) and not isinstance(site.get_model_admin(model), admin_class):
            site.unregister(model)
        if not site.is_registered(model):
            site.register(model, admin_class)


register(admin.site)


@checks.register(checks.Tags.admin, checks.Tags.urls, "recommender")
def check_dashboard_registered(**kwargs: Any) -> list[checks.CheckMessage]:
    """Warn if no routed admin site has the dashboard: an app cannot register itself on a custom site."""
    has_admin = getattr(settings, "ROOT_URLCONF", None) and _is_routed("index")
    if not has_admin or _is_routed("recommender_dashboard_changelist"):
        return []
    return [
        checks.Warning(
            "No admin site in the URLs has the recommender's dashboard.",
            "Call recommender.admin.register(your_site) where you create the site.",
            id="recommender.W015",
        )
    ]


def _is_routed(name: str) -> bool:
    for site in list(all_sites):
        with suppress(NoReverseMatch):
            return bool(reverse(f"admin:{name}", current_app=site.name))
    return False
