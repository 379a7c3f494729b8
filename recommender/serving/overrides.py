"""Blocks and pins, as serving applies them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from django.db.models import OuterRef, Q, Subquery
from django.utils import timezone

from recommender.models.overrides import Block, Pin
from recommender.models.pages import Host, Page, Status
from recommender.path_patterns import matches_pattern


class PatternSet:
    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = set(patterns)
        # A test for its longest literal rejects most paths at a tenth of the matcher's cost.
        self._wildcards = [(max(each.split("*"), key=len), each) for each in self.patterns if "*" in each]

    def __contains__(self, path: str) -> bool:
        return path in self.patterns or any(
            matches_pattern(pattern, path) for literal, pattern in self._wildcards if literal in path
        )


def _get_canonical_paths(patterns: Iterable[str]) -> dict[str, str]:
    """Map each literal pattern that names a merged page to its canonical page's path."""
    # The filter on `site` lets the query use the (site, path) index.
    merged_pages = Page.objects.filter(
        site__in=Host.objects.values("site"),
        status=Status.MERGED,
        path__in=[pattern for pattern in patterns if "*" not in pattern],
    )
    canonical_path = Subquery(Page.objects.filter(id=OuterRef("merged_into")).values("path"))
    return {
        path: canonical for path, canonical in merged_pages.values_list("path", canonical_path) if canonical
    }


@dataclass(frozen=True)
class Overrides:
    blocked: PatternSet
    pins: tuple[Pin, ...] = ()

    @classmethod
    def load(cls) -> Self:
        blocks = list(Block.objects.filter_local().values_list("pattern", flat=True))
        pins = tuple(
            Pin.objects.filter_local().filter(Q(ends=None) | Q(ends__gt=timezone.now())).order_by("id")
        )
        canonical_paths = _get_canonical_paths({*blocks, *(pin.pattern for pin in pins)})
        for pin in pins:
            pin.pattern = canonical_paths.get(pin.pattern, pin.pattern)
        return cls(PatternSet([*blocks, *(canonical_paths.get(path, path) for path in blocks)]), pins)

    def get_active_pins(self) -> list[tuple[str, str]]:
        """Return each current pin's pattern and target."""
        now = timezone.now()
        return [
            (pin.pattern, pin.target)
            for pin in self.pins
            if (pin.starts or now) <= now and (not pin.ends or now < pin.ends)
        ]
