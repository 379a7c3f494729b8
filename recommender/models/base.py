"""The base model, and the queries that all models share."""

from collections.abc import Iterator
from typing import Any

from django.db import models

from recommender import database


class BaseQuerySet[M: models.Model](models.QuerySet[M]):
    bulk_create = database.guard_writes(models.QuerySet.bulk_create)
    bulk_update = database.guard_writes(models.QuerySet.bulk_update)
    delete = database.guard_writes(models.QuerySet.delete)
    get_or_create = database.guard_writes(models.QuerySet.get_or_create)
    update = database.guard_writes(models.QuerySet.update)
    update_or_create = database.guard_writes(models.QuerySet.update_or_create)

    @property
    def db(self) -> str:
        """Read from the primary: a replica could miss a block, a lease or a new generation."""
        return database.get_alias()

    def iter_rows(self, *columns: str, batch_size: int = 5000) -> Iterator[tuple[Any, ...]]:
        """Yield (pk, *columns) by keyset pagination, which holds no cursor or lock between batches."""
        rows = remaining = self.order_by("pk").values_list("pk", *columns)
        while batch := list(remaining[:batch_size]):
            yield from batch
            remaining = rows.filter(pk__gt=batch[-1][0])


class BaseModel(models.Model):
    objects = BaseQuerySet.as_manager()

    delete = database.guard_writes(models.Model.delete)
    save = database.guard_writes(models.Model.save)

    class Meta:
        abstract = True
        default_permissions = ()
