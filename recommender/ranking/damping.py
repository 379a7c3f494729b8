"""Damping of links that were shown on the previous pages."""

from collections.abc import Iterable, Sequence


def compute_damping_factors(shown_lists: Sequence[Iterable[int]], damping_pages: int) -> dict[int, float]:
    """Return each page's product of (k − 1)/K over the lists L_k that hold it, newest list first."""
    factors = dict.fromkeys(shown_lists[0] if shown_lists and damping_pages else (), 0.0)
    for age, links in enumerate(shown_lists[1:damping_pages], 1):
        factor = age / damping_pages
        for page in set(links):
            factors[page] = factors[page] * factor if page in factors else factor
    return factors
