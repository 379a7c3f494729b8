"""Counters that are accumulated in memory, then added to a table of totals."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

from django.db.models import Model

from recommender import database


class Totals:
    """Rows of `model`. A key, followed by its counts, lists values in the model's field order."""

    def __init__(self, model: type[Model]) -> None:
        self.model = model
        self.rows: dict[tuple[Any, ...], list[float]] = {}

    def add(self, key: tuple[Any, ...], counts: Sequence[float]) -> None:
        row = self.rows.get(key) or self.rows.setdefault(key, [0] * len(counts))
        for index, count in enumerate(counts):
            row[index] += count

    def save(self) -> None:
        """Add the counts to the stored rows. Call it inside `database.atomic()`."""
        if not self.rows:
            return
        key_count = len(next(iter(self.rows)))
        connection, table = database.get_connection(), self.model._meta.db_table
        fields = [field for field in self.model._meta.concrete_fields if not field.auto_created]
        columns = [connection.ops.quote_name(str(field.column)) for field in fields]
        sums = ", ".join(f"{column} = {table}.{column} + excluded.{column}" for column in columns[key_count:])
        row = f"({', '.join(['%s'] * len(columns))})"
        with connection.cursor() as cursor:
            # Sorted, so that two workers cannot deadlock.
            for batch in batched(sorted(self.rows.items()), database.MAX_PARAMETERS // len(columns)):
                cursor.execute(
                    f"INSERT INTO {table} ({', '.join(columns)}) VALUES {', '.join([row] * len(batch))} "
                    f"ON CONFLICT ({', '.join(columns[:key_count])}) DO UPDATE SET {sums}",
                    [value for key, counts in batch for value in (*key, *counts)],
                )
