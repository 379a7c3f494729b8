"""The global state that web processes poll, and the error counters that they report."""

import secrets
from typing import Any

from django.db import models
from django.dispatch import Signal

from recommender import database
from recommender.models.base import BaseModel

state_changed = Signal()
"""Sent in the process that changed the state, so that it need not wait for the next poll."""


class State(BaseModel):
    """A singleton row."""

    # The id of the published run.
    generation = models.BigIntegerField(default=0)
    # Changes with the recommendable pages. Random, since a cache keyed by it may outlive this database.
    version = models.BigIntegerField(default=0)
    enabled = models.BooleanField(default=True)

    @classmethod
    def load(cls) -> State:
        return cls.objects.filter(pk=1).first() or cls(pk=1)

    @classmethod
    def invalidate_caches(cls, **values: Any) -> None:
        """Update the row with `values`, and invalidate every process's cached pages or lists.

        Call it in the transaction that makes the change, or a crash would leave the caches stale.
        """
        if "generation" not in values:
            values["version"] = secrets.randbits(63)
        cls.objects.get_or_create(pk=1)
        cls.objects.filter(pk=1).update(**values)
        # Once for the caller's transaction, and again on commit for the other threads.
        state_changed.send(cls)
        database.get_connection().on_commit(lambda: state_changed.send(cls))


class ErrorCounter(BaseModel):
    """The number of errors of one kind in the web processes, and the latest message."""

    kind = models.CharField(max_length=20, primary_key=True)
    count = models.BigIntegerField(default=0)
    last = models.DateTimeField()
    message = models.CharField(max_length=300)
