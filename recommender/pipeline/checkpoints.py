"""The state of one site that a run passes to the next run."""

from collections.abc import Iterator
from dataclasses import dataclass, field, is_dataclass
from typing import Any

from recommender.mining.blend import FitResult
from recommender.mining.sequence import SequenceParameters
from recommender.mining.sparse import Indices
from recommender.models.runs import Blob
from recommender.pipeline.artifacts import Artifact
from recommender.pipeline.counting import Totals
from recommender.pipeline.loading import PageIndex
from recommender.pipeline.periods import Period
from recommender.pipeline.serialization import decode_value, encode_value
from recommender.pipeline.snapshot import SiteContent, Snapshot
from recommender.pipeline.trail_walks import StoredWalks

FORMAT_VERSION = 8
"""Increment it when a stored dataclass, count, model or list changes: the next run starts from scratch."""


@dataclass(frozen=True)
class CountedPages:
    page_index: PageIndex
    stored_ids: Indices
    """The id of every page in the counted visits, recommendable or not."""


@dataclass(frozen=True)
class CountCheckpoint:
    periods: list[Period]
    pages: Artifact[CountedPages]
    totals: Artifact[Totals]
    walks: Artifact[StoredWalks]


@dataclass(frozen=True)
class ContentCheckpoint:
    snapshot_digest: int
    content: Artifact[SiteContent]


@dataclass(frozen=True)
class FitCheckpoint:
    """The last fit, and the data that it was made on."""

    result: FitResult
    periods: list[Period]
    visit_count: int
    page_count: int
    sequence: SequenceParameters | None = field(compare=False)


@dataclass(frozen=True)
class PageState:
    """What the last run knew of each page, to detect stale blend lists."""

    snapshot: Snapshot
    visit_counts: Indices


@dataclass(frozen=True)
class Checkpoint:
    counts: CountCheckpoint
    content: ContentCheckpoint
    fit: Artifact[FitCheckpoint]
    pages: Artifact[PageState]


def encode_checkpoint(checkpoint: Checkpoint) -> dict[str, Any]:
    keys = list(_iter_artifact_keys(checkpoint))
    return {"format": FORMAT_VERSION, "artifact_keys": keys, "value": encode_value(checkpoint)}


def decode_checkpoint(data: dict[str, Any]) -> Checkpoint | None:
    """Return None if `data` has another format version, or if one of its artifacts was deleted."""
    if data.get("format") != FORMAT_VERSION or not Blob.objects.has_keys(data["artifact_keys"]):
        return None
    checkpoint: Checkpoint = decode_value(data["value"])
    return checkpoint


def _iter_artifact_keys(value: object) -> Iterator[str]:
    if isinstance(value, Artifact):
        yield value.key
    elif is_dataclass(value):
        for member in vars(value).values():
            yield from _iter_artifact_keys(member)
