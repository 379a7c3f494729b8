from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from recommender.dashboard.tables import Table


@dataclass
class Report:
    """The content of one dashboard page."""

    template: str
    title: str
    tables: Sequence[Table] = ()
    context: dict[str, Any] = field(default_factory=dict)
