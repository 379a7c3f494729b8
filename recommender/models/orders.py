"""Orders, which are stored apart from visits."""

from django.db import models

from recommender.models.base import BaseModel, BaseQuerySet


class OrderQuerySet(BaseQuerySet["Order"]):
    def get_version(self) -> dict[str, int | None]:
        """A value that changes whenever orders are added or deleted."""
        return self.aggregate(count=models.Count("id"), last_id=models.Max("id"))


class Order(BaseModel):
    """Two or more items that were bought together. It stores no identifier."""

    # Seconds since 1970. If the imported file had no times, this is the time of the import.
    placed_at = models.BigIntegerField(db_index=True)
    has_time = models.BooleanField()
    # Packed page ids.
    pages = models.BinaryField()
    # A digest of the items' paths. It identifies them even after the catalogue has purged their pages.
    paths_digest = models.BigIntegerField()
    # 15 bits of a hash of an imported order's name, too few to identify it. Null for a recorded order.
    checksum = models.SmallIntegerField(null=True, blank=True)

    objects = OrderQuerySet.as_manager()  # type: ignore[misc]
