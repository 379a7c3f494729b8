"""Which visits count: none that no person makes, and only a bounded number from one client in a day.

Live capture and imports share these rules.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from statistics import median_low

MAX_VIEWS = 1000
"""Per visit, without reloads."""
MAX_DISTINCT_PAGES = 500
"""Per visit. Public clickstreams have visits of up to 490, and mining costs the square of this number."""
MIN_PAGES_FOR_PACE = 30
"""A shorter visit may be fast, as when someone opens a row of tabs."""
MIN_SECONDS_PER_PAGE = 1.5

# The most visits in a day that hold one pair of pages, or only one page.
BROWSER_PAIR_LIMIT = 5
ADDRESS_PAIR_LIMIT = 15
ADDRESS_PAGE_LIMIT = 100
"""The most visits in a day that hold one page. Most of an office's visits hold the home page."""
MAX_STEP_REPEATS = 20
"""Per visit."""
MAX_PROXY_COUNT = 8
"""If a site has no more addresses than this in a day, they may be its proxies'."""
_MAX_COUNTERS = 200_000
_MAX_SAMPLED_PEERS = 128


def is_automated(pages: Sequence[Hashable], duration: float | None) -> bool:
    """Return whether no person makes this visit. `duration` is in seconds, or None if it is unknown."""
    page_count = len(set(pages))
    if len(pages) > MAX_VIEWS or page_count > MAX_DISTINCT_PAGES:
        return True
    is_fast = duration is not None and duration < MIN_SECONDS_PER_PAGE * (len(pages) - 1)
    return is_fast and page_count >= MIN_PAGES_FOR_PACE


def select_trusted_hops[Hop: Hashable](
    chains: Sequence[tuple[int, Sequence[Hop]]], hop_counts: dict[int, dict[Hop, int]]
) -> list[Hop]:
    """Return the client in each (day, `clients.list_public_hops`) of `chains`, and update `hop_counts`.

    One request cannot distinguish a proxy from a client that forges X-Forwarded-For. But a client can only
    add hops to its own requests, so the number that most peers have is trusted. `hop_counts` has the fewest
    hops of each sampled peer, by day. The previous day counts too, since every day starts with few peers.
    """
    for day, hops in chains:
        counts = hop_counts.setdefault(day, {})
        if hops[0] in counts or len(counts) < _MAX_SAMPLED_PEERS:
            counts[hops[0]] = min(len(hops), counts.get(hops[0], len(hops)))
    trusted_counts = {
        day: median_low([*counts.values(), *hop_counts.get(day - 1, {}).values()])
        for day, counts in hop_counts.items()
    }
    return [hops[: trusted_counts[day]][-1] for day, hops in chains]


@dataclass(slots=True)
class ClientQuota:
    """What one address has added in one day.

    The limits are on repetition and not on volume, so that an office's varied visits all count.
    """

    visit_count: int = 0
    # Keyed by a 31-bit hash of the pages.
    counters: Counter[int] = field(default_factory=Counter)

    def admit_visit(self, pages: Sequence[int], agent: int, may_be_proxy: bool) -> bool:
        """Count a visit and return True, or return False if it exceeds a limit."""
        if len(self.counters) > _MAX_COUNTERS:
            if not may_be_proxy:
                return False
            self.visit_count, self.counters = 0, Counter()
        steps = Counter(pairwise(pages))
        if max(steps.values(), default=0) > MAX_STEP_REPEATS:
            return False
        scale = self._compute_scale(may_be_proxy)
        distinct = sorted(set(pages))
        charges = [(_hash_key(page), ADDRESS_PAGE_LIMIT, 1) for page in distinct]
        for pair in combinations(distinct, 2) if len(distinct) > 1 else [(pages[0], pages[0])]:
            cost = max(1, steps[pair], steps[pair[::-1]])
            charges.append((_hash_key(*pair), ADDRESS_PAIR_LIMIT, cost))
            charges.append((_hash_key(*pair, agent), BROWSER_PAIR_LIMIT, cost))
        if any(self.counters[key] + 1 > limit * scale for key, limit, _ in charges):
            return False
        self.visit_count += 1
        for key, _, cost in charges:
            self.counters[key] += cost
        return True

    def is_repeated_page(self, page: int, may_be_proxy: bool) -> bool:
        """Return whether the admitted visits hold `page` too often to add to its traffic for `trending`."""
        return self.counters[_hash_key(page)] > ADDRESS_PAIR_LIMIT * self._compute_scale(may_be_proxy)

    def _compute_scale(self, may_be_proxy: bool) -> float:
        """A proxy's limits grow with its admitted visits, which mere repetition cannot raise far."""
        return 1 + self.visit_count / 100 if may_be_proxy else 1


def _hash_key(*numbers: int) -> int:
    """The hash of a tuple of integers is the same in every process."""
    return hash(numbers) & 0x7FFFFFFF
