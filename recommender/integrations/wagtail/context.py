"""The dashboard's context and audit log in Wagtail's admin."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.urls import reverse
from wagtail import log_actions
from wagtail.models import ModelLogEntry

from recommender.dashboard.context import DashboardContext
from recommender.dashboard.history import MAX_ENTRIES, HistoryEntry
from recommender.models.overrides import Dashboard

LOG_ACTION = "recommender.change"


class WagtailContext(DashboardContext):
    base_template = "recommender/admin/wagtail_base.html"

    def reverse_url(self, name: str, arguments: tuple[object, ...]) -> str:
        return reverse(name, args=arguments)

    def log_change(self, description: str) -> None:
        ModelLogEntry.objects.log_action(
            Dashboard(pk=1), LOG_ACTION, user=self.request.user, title=description
        )


def conceal_label(instance: ModelLogEntry, **kwargs: Any) -> None:
    """Wagtail's site history shows a label to anyone with a permission on its model, but ours hold paths."""
    content_type = instance.content_type
    if instance.pk is None and content_type and content_type.app_label == "recommender":
        instance.data = {**instance.data, "label": instance.label}
        instance.label = content_type.name


def iter_log_entries(model_names: Sequence[str]) -> Iterator[HistoryEntry]:
    entries = ModelLogEntry.objects.select_related("user", "content_type").order_by("-timestamp")
    entries = entries.filter(content_type__app_label="recommender", content_type__model__in=model_names)
    for entry in entries[:MAX_ENTRIES]:
        description = entry.data.get("label", entry.label)
        if entry.action != LOG_ACTION:
            action = log_actions.registry.get_action_label(entry.action)
            description = f"{action} ({entry.content_type.name}): {description}"
        yield HistoryEntry(entry.timestamp, entry.user.get_username() if entry.user else "", description)
