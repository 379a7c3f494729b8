"""Django's ModelAdmins for blocks, pins and page types."""

from typing import Any

from django.db.models import QuerySet
from django.forms import Field
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from recommender import database
from recommender.dashboard.admin import DjangoAdminContext, ModelAdmin
from recommender.dashboard.forms import BlockForm, PinForm, TypeOverrideForm
lazy from recommender.dashboard import override_changes


class OverrideAdmin(ModelAdmin):
    ordering = search_fields = ("pattern",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        dashboard = DjangoAdminContext(request, self.admin_site)
        return override_changes.query_visible_overrides(dashboard, self.model).order_by(*self.ordering)

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # These lists have no filters, and Django would pass one from the URL straight to the database.
        return False

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        # Django builds a new class for each request.
        form_class: Any = super().get_form(request, obj, change, **kwargs)
        form_class.dashboard = DjangoAdminContext(request, self.admin_site)
        return form_class

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        return {name: request.GET[name] for name in ("pattern", "target") if name in request.GET}

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        override_changes.apply_overrides(self.model)
        override_changes.report_effect(DjangoAdminContext(request, self.admin_site), obj)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        super().delete_model(request, obj)
        override_changes.apply_overrides(self.model)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        with database.atomic():
            super().delete_queryset(request, queryset)
            override_changes.apply_overrides(self.model)

    def response_post_save_add(self, request: HttpRequest, obj: Any) -> HttpResponseRedirect:
        return self._redirect_to_dashboard(request) or super().response_post_save_add(request, obj)

    def response_post_save_change(self, request: HttpRequest, obj: Any) -> HttpResponseRedirect:
        return self._redirect_to_dashboard(request) or super().response_post_save_change(request, obj)

    def response_delete(self, request: HttpRequest, obj_display: str, obj_id: int) -> HttpResponse:
        # This call also queues the success message.
        response = super().response_delete(request, obj_display, obj_id)
        return self._redirect_to_dashboard(request) or response

    def _redirect_to_dashboard(self, request: HttpRequest) -> HttpResponseRedirect | None:
        dashboard = DjangoAdminContext(request, self.admin_site)
        return HttpResponseRedirect(dashboard.get_url("dashboard_steering")) if dashboard.can_view else None


class BlockAdmin(OverrideAdmin):
    form = BlockForm


class TypeOverrideAdmin(OverrideAdmin):
    form = TypeOverrideForm
    list_display = ["pattern", "page_type"]


class PinAdmin(OverrideAdmin):
    form = PinForm
    list_display = ["__str__", "starts", "ends"]
    ordering = search_fields = ("pattern", "target")  # type: ignore[assignment]

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Field | None:
        # The admin's own default for a DateTimeField would replace the form's field class.
        if field_class := PinForm.Meta.field_classes.get(db_field.name):
            kwargs["form_class"] = field_class
        return super().formfield_for_dbfield(db_field, request, **kwargs)
