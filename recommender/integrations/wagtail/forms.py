"""The override forms, with Wagtail's page chooser beside each address field."""

from typing import Any

import swapper
from django import forms
from django.utils.translation import gettext_lazy as _
from wagtail.admin.widgets import AdminPageChooser

from recommender.dashboard import forms as dashboard_forms
from recommender.dashboard.context import DashboardContext
from recommender.integrations.wagtail.signals import get_page_locations
from recommender.models.pages import Page
lazy from recommender.dashboard.addresses import Address


def get_page_address(page: Any) -> Address | None:
    """Return the site and path of a Wagtail page, or None if no site serves it."""
    return next((Address(*location) for location in get_page_locations(page)), None)


class ChooserForm(dashboard_forms.OverrideForm):
    """A chosen page replaces the text of its address field."""

    def __init__(self, *args: Any, dashboard: DashboardContext, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.dashboard = dashboard
        pages = swapper.load_model("wagtailcore", "Page").objects.all()
        fields: dict[str, forms.Field] = {}
        for name, field in self.fields.items():
            if name in ("pattern", "target"):
                label = _("Page") if name == "pattern" and "target" not in self.fields else field.label
                fields[f"{name}_choice"] = forms.ModelChoiceField(
                    pages, label=label, widget=AdminPageChooser, required=False
                )
                field.label = _("Or an address or pattern") if name == "pattern" else _("Or an address")
                field.required = False
            if name == "pattern":
                fields["include_descendants"] = forms.BooleanField(
                    label=_("And the pages under it"), required=False
                )
            fields[name] = field
        self.fields = fields

    def clean_pattern(self) -> str:
        address = self.get_chosen_address("pattern")
        if address:
            self.cleaned_data["pattern"] = address.path
        if self.cleaned_data.get("include_descendants") and "*" not in self.cleaned_data["pattern"]:
            self.cleaned_data["pattern"] = self.cleaned_data["pattern"].removesuffix("/") + "/*"
        return super().clean_pattern()

    def get_chosen_address(self, field_name: str) -> Address | None:
        """Return the address of the page chosen for `field_name`, or None if the editor typed one."""
        if (page := self.cleaned_data.get(f"{field_name}_choice")) is None:
            if not self.cleaned_data[field_name]:
                raise forms.ValidationError(_("Choose a page, or enter an address."))
            return None
        if (address := get_page_address(page)) is None:
            raise forms.ValidationError(_("The chosen page has no address on this site."))
        return address


class BlockForm(ChooserForm, dashboard_forms.BlockForm):
    pass


class TypeOverrideForm(ChooserForm, dashboard_forms.TypeOverrideForm):
    pass


class PinForm(ChooserForm, dashboard_forms.PinForm):
    class Meta(dashboard_forms.PinForm.Meta):
        fields = ["target", "pattern", "starts", "ends"]
        widgets = dict.fromkeys(
            ("starts", "ends"),
            forms.SplitDateTimeWidget(
                date_format="%Y-%m-%d",
                time_format="%H:%M:%S",
                date_attrs={"type": "date"},
                time_attrs={"type": "time", "step": "1"},
            ),
        )

    def clean_target(self) -> str:
        if (address := self.get_chosen_address("target")) is None:
            return super().clean_target()
        chosen_page = self.cleaned_data["target_choice"]
        if not chosen_page.live:
            raise forms.ValidationError(_("Publish the chosen page first."))
        # The chooser has shown the editor this page, so its address is no secret from them.
        self.target_page: Page = dashboard_forms.crawl_entered_address(address)
        return self.target_page.path
