"""Who changed which override, from the audit log of each installed admin."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from django.apps import apps

MAX_ENTRIES = 1000


class HistoryEntry(NamedTuple):
    time: datetime
    username: str
    description: str


def iter_django_admin_entries(model_names: Sequence[str]) -> Iterator[HistoryEntry]:
    if not apps.is_installed("django.contrib.admin"):
        return
    entries = apps.get_model("admin", "LogEntry").objects.select_related("user", "content_type")
    entries = entries.filter(content_type__app_label="recommender", content_type__model__in=model_names)
    for entry in entries[:MAX_ENTRIES]:
        description = entry.object_repr
        if entry.content_type and entry.content_type.model != "dashboard":
            description = f"{entry.get_action_flag_display()} ({entry.content_type.name}): {description}"
        yield HistoryEntry(entry.action_time, entry.user.get_username(), description)


# The Wagtail integration appends its own.
LOG_READERS: list[Callable[[Sequence[str]], Iterator[HistoryEntry]]] = [iter_django_admin_entries]


def list_history(model_names: Sequence[str]) -> list[HistoryEntry]:
    """Return the newest MAX_ENTRIES changes to the models in `model_names`, newest first."""
    entries = (entry for read_log in LOG_READERS for entry in read_log(model_names))
    return sorted(entries, key=lambda entry: entry.time, reverse=True)[:MAX_ENTRIES]
