"""Wagtail's add, edit and delete views for blocks, pins and page types."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse
from django.urls import URLPattern, path, reverse
from django.utils.encoding import uri_to_iri
from django.utils.translation import gettext as _
from wagtail.admin.views import generic
from wagtail.permission_policies import ModelPermissionPolicy

from recommender.integrations.wagtail import forms
from recommender.integrations.wagtail.context import WagtailContext
from recommender.integrations.wagtail.signals import get_page_locations
from recommender.models.pages import Status
lazy from recommender.catalogue.crawler import on_demand
lazy from recommender.dashboard import override_changes


class OverrideViewMixin:
    request: Any
    model: Any
    header_icon = "link"
    index_url_name = "recommender_dashboard_steering"

    @cached_property
    def dashboard(self) -> WagtailContext:
        return WagtailContext(self.request)

    def get_queryset(self) -> QuerySet[Any]:
        return override_changes.query_visible_overrides(self.dashboard, self.model)

    def get_success_url(self) -> str:
        return reverse(self.index_url_name if self.dashboard.can_view else "wagtailadmin_home")


class OverrideFormViewMixin(OverrideViewMixin):
    def get_form_kwargs(self) -> dict[str, Any]:
        return {**super().get_form_kwargs(), "dashboard": self.dashboard}  # type: ignore[misc]

    def form_valid(self, form: Any) -> HttpResponse:
        response: HttpResponse = super().form_valid(form)  # type: ignore[misc]
        if chosen_page := form.cleaned_data.get("target_choice"):
            self.allow_unlinked_page(chosen_page, form.target_page)
        override_changes.apply_overrides(self.model)
        override_changes.report_effect(self.dashboard, form.instance)
        return response

    def allow_unlinked_page(self, chosen_page: Any, page: Any) -> None:
        """A page that was just published may have no link to it yet. Whoever may publish it may offer it."""
        # `page` is another page if the chosen one redirects, or names a canonical URL.
        can_allow = self.dashboard.can_change or (
            (page.site, page.path) in get_page_locations(chosen_page)
            and chosen_page.permissions_for_user(self.request.user).can_publish()
        )
        if can_allow and page.status == Status.UNFOUND and on_demand.allow_page(page):
            self.dashboard.log_change(_("Allowed %(path)s") % {"path": uri_to_iri(page.site + page.path)})


class CreateView(OverrideFormViewMixin, generic.CreateView):  # type: ignore[misc]
    def get_initial(self) -> dict[str, str]:
        names = ("pattern", "target", "pattern_choice", "target_choice")
        initial = {name: self.request.GET[name] for name in names if name in self.request.GET}
        return {name: value for name, value in initial.items() if "_" not in name or value.isdecimal()}


class EditView(OverrideFormViewMixin, generic.EditView):  # type: ignore[misc]
    pass


class DeleteView(OverrideViewMixin, generic.DeleteView):  # type: ignore[misc]
    def delete_action(self) -> None:
        super().delete_action()
        override_changes.apply_overrides(self.model)


def iter_override_urls() -> Iterator[URLPattern]:
    for form_class in forms.BlockForm, forms.PinForm, forms.TypeOverrideForm:
        model = form_class.Meta.model
        model_name = model._meta.model_name
        add, change, delete = (f"recommender_{model_name}_{action}" for action in ("add", "change", "delete"))
        options = {"model": model, "permission_policy": ModelPermissionPolicy(model), "edit_url_name": change}
        create_view = CreateView.as_view(form_class=form_class, add_url_name=add, **options)
        edit_view = EditView.as_view(form_class=form_class, delete_url_name=delete, **options)
        yield path(f"{model_name}/add/", create_view, name=add)
        yield path(f"{model_name}/<int:pk>/change/", edit_view, name=change)
        yield path(
            f"{model_name}/<int:pk>/delete/",
            DeleteView.as_view(delete_url_name=delete, **options),
            name=delete,
        )
