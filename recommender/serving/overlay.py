"""The small part of the published state that each process holds in memory."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from recommender.catalogue.pages import get_known_hosts
from recommender.models.state import State
from recommender.serving.overrides import Overrides


class Overlay(NamedTuple):
    """JSON-serializable, because the serving index keeps a copy for a start without the database."""

    generation: int
    version: int
    enabled: bool
    hosts: Mapping[str, str]
    blocks: Sequence[str]
    pins: Sequence[Sequence[str]]


class OverlayReader:
    """Reads the overlay with one query while `State.version` is unchanged."""

    def __init__(self) -> None:
        self._cached: tuple[int, dict[str, str], Overrides] | None = None

    def read_overlay(self) -> Overlay:
        state, cached = State.load(), self._cached
        if cached is None or cached[0] != state.version:
            cached = self._cached = state.version, get_known_hosts(), Overrides.load()
        _, hosts, overrides = cached
        blocks = sorted(overrides.blocked.patterns)
        return Overlay(
            state.generation, state.version, state.enabled, hosts, blocks, overrides.get_active_pins()
        )
