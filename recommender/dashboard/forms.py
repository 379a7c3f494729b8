"""Forms for blocks, pins and page types, shared by both admins."""

from datetime import datetime, time
from typing import TYPE_CHECKING, Any

from django import forms
from django.utils.translation import gettext_lazy as _

from recommender.conf import get_config
from recommender.dashboard.context import DashboardContext
from recommender.models.overrides import Block, Pin, TypeOverride
from recommender.models.pages import RECOMMENDABLE_STATUSES, Page, Reason
lazy from recommender.catalogue.crawler import on_demand
lazy from recommender.catalogue.status import explain_exclusion
lazy from recommender.dashboard.addresses import Address, parse_address, parse_pattern
lazy from recommender.dashboard.override_changes import query_visible_overrides

if TYPE_CHECKING:
    ModelForm = forms.ModelForm[Any]
else:
    ModelForm = forms.ModelForm

YEARS = range(1970, 3000)


class StartTimeField(forms.SplitDateTimeField):
    """A date with an optional time, which defaults to `default_time`."""

    default_time = time.min

    def compress(self, data_list: Any) -> datetime | None:
        # In UTC, the last day of 9999 can be stored but overflows when read.
        if data_list and data_list[0] and data_list[0].year not in YEARS:
            raise forms.ValidationError(
                _("Enter a year from %(first)s to %(last)s, or leave this empty."),
                params={"first": YEARS[0], "last": YEARS[-1]},
            )
        if data_list and data_list[1] is None:
            data_list = data_list[0], self.default_time
        return super().compress(data_list)


class EndTimeField(StartTimeField):
    default_time = time(23, 59, 59)


def crawl_entered_address(address: Address) -> Page:
    """Crawl `address` now, and return its canonical page. Raise ValidationError if it is excluded."""
    try:
        page = on_demand.crawl_address(address.path, address.site)
    except ValueError as error:
        raise forms.ValidationError(str(error)) from error
    return _get_canonical_page(page)


class OverrideForm(ModelForm):
    """Without `change_dashboard`, a hidden page must be indistinguishable from an unknown one."""

    # Set by each admin's view.
    dashboard: DashboardContext

    def clean(self) -> None:
        super().clean()
        self.instance.author = str(self.dashboard.request.user.pk)
        if self.instance.pk is None:
            self.instance.project = self.dashboard.project
        # One page may have several pins.
        if not isinstance(self.instance, Pin):
            others = query_visible_overrides(self.dashboard, type(self.instance)).exclude(pk=self.instance.pk)
            if others.filter(pattern=self.cleaned_data.get("pattern")).exists():
                self.add_error(
                    "pattern", self.instance.unique_error_message(type(self.instance), ["pattern"])
                )

    def clean_pattern(self) -> str:
        text = self.cleaned_data["pattern"]
        # A known page's path may contain regular expression metacharacters.
        if not {"*", "?"} & set(text) and (page := self.find_page(parse_address(text))):
            return page.path
        pattern = parse_pattern(text)
        if "*" not in pattern and (page := self.find_page(parse_address(pattern))):
            return page.path
        return pattern

    def find_page(self, address: Address) -> Page | None:
        """Find the canonical page for `address`, with or without its trailing slash."""
        for path in address.path_variants:
            # Patterns have no host, so a page on another of the project's sites will do.
            if pages := self.dashboard.get_pages(path=path):
                page = min(pages, key=lambda page: (not _is_recommendable(page), page.site != address.site))
                page = _get_canonical_page(page)
                if self.dashboard.can_change or _is_recommendable(page):
                    return page
        return None


class BlockForm(OverrideForm):
    class Meta:
        model = Block
        fields = ["pattern"]
        help_texts = {
            "pattern": _(
                "Never recommend this page. Give its path or full address; "
                "* stands for any text, so /archive/* blocks a whole section."
            )
        }


class TypeOverrideForm(OverrideForm):
    class Meta:
        model = TypeOverride
        fields = ["pattern", "page_type"]
        help_texts = {
            "pattern": _("One page, or a section such as /tags/*. The longest matching pattern wins."),
            "page_type": _(
                "Lists hold items. Index pages fill in only when items run out, and form pages are "
                "never shown."
            ),
        }


class PinForm(OverrideForm):
    # Set by `clean_target`.
    target_page: Page

    class Meta:
        model = Pin
        fields = ["pattern", "target", "starts", "ends"]
        field_classes = {"starts": StartTimeField, "ends": EndTimeField}
        help_texts = {
            "pattern": _("Where the link appears: one page, a section such as /blog/*, or * for every page."),
            "target": _("The path or full address of a page of this site."),
            "starts": _("Leave empty to start now."),
            "ends": _("Leave empty for no end. A date without a time includes that whole day."),
        }

    def clean_pattern(self) -> str:
        pattern = super().clean_pattern()
        if "*" not in pattern and self.dashboard.can_change:
            address = parse_address(self.cleaned_data["pattern"])
            # Only a crawl shows whether a new page has a list for the pin.
            if not self.find_page(address) and not get_config().excludes(address.path):
                page = crawl_entered_address(address)
                return pattern if page.reason else page.path
        return pattern

    def clean_target(self) -> str:
        address = parse_address(self.cleaned_data["target"])
        page = self.find_page(address)
        if page is None and "*" in self.cleaned_data["target"]:
            raise forms.ValidationError(_("A pin links to one page, so it cannot hold a *."))
        if page is None or not _is_recommendable(page):
            page = self.crawl_target(Address(page.site, page.path) if page else address)
        self.target_page = page
        return page.path

    def crawl_target(self, address: Address) -> Page:
        if not self.dashboard.can_change:
            raise forms.ValidationError(
                _(
                    "No recommendable page has this address. Check the spelling, or ask someone who "
                    "may change the dashboard."
                )
            )
        page = crawl_entered_address(address)
        # The dates of an existing pin stay editable after its page has gone.
        if page.reason == Reason.GONE and "target" in self.changed_data:
            raise forms.ValidationError(explain_exclusion(page))
        return page

    def clean(self) -> None:
        super().clean()
        values = self.cleaned_data
        if values.get("starts") and values.get("ends") and values["ends"] <= values["starts"]:
            self.add_error("ends", _("The pin must end after it starts."))
        if values.get("target") and values["target"] == values.get("pattern"):
            self.add_error("target", _("A page cannot link to itself."))


def _get_canonical_page(page: Page) -> Page:
    return Page.objects.get(id=page.merged_into) if page.merged_into else page


def _is_recommendable(page: Page) -> bool:
    return page.status in RECOMMENDABLE_STATUSES and not get_config().excludes(page.path)
