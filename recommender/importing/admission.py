"""The rules of `capture.admission`, applied to an import's visits."""

from collections import Counter, defaultdict

import numpy as np

from recommender.capture import admission
from recommender.importing.client_ids import ADDRESS_SHIFT, NETWORK_SHIFT, TYPE_SHIFT, HopsByAddress
from recommender.importing.page_views import Column
from recommender.importing.sessionization import VisitArrays


def mark_automated_visits(visits: VisitArrays) -> Column:
    mask = np.zeros(len(visits), bool)
    durations = visits.times[visits.ends - 1] - visits.times[visits.starts]
    for row in np.flatnonzero(visits.lengths >= admission.MIN_PAGES_FOR_PACE).tolist():
        # A table may have only dates, or only each visit's start time.
        duration = durations[row] if durations[row] or visits.has_addresses else None
        mask[row] = admission.is_automated(visits.get_pages(row), duration)
    return mask


def mark_visits_over_limit(visits: VisitArrays, hops_by_address: HopsByAddress) -> Column:
    """Return a mask of the visits beyond their client's daily limits. Private addresses have none."""
    mask = np.zeros(len(visits), bool)
    if not visits.has_addresses:
        return mask
    rows, days = np.flatnonzero(visits.clients >> TYPE_SHIFT == 0), visits.days
    networks = visits.clients[rows] >> NETWORK_SHIFT
    if hops_by_address:
        chains = [
            (day, hops_by_address.get(client >> ADDRESS_SHIFT) or (client >> NETWORK_SHIFT,))
            for day, client in zip(days[rows].tolist(), visits.clients[rows].tolist(), strict=True)
        ]
        networks[:] = admission.select_trusted_hops(chains, {})
    keys, inverse = np.unique(days[rows] << 32 | networks, return_inverse=True)
    address_counts = Counter((keys >> 32).tolist())
    # Most addresses add too little to reach a limit: each visit, and each second step, costs at most 1.
    max_costs = np.bincount(inverse, np.maximum(1, visits.lengths[rows] // 2))
    is_busy = ((np.bincount(inverse) > 1) & (max_costs > admission.BROWSER_PAIR_LIMIT))[inverse]
    is_busy |= visits.lengths[rows] > 2 * admission.MAX_STEP_REPEATS
    quotas, current_day = defaultdict[int, admission.ClientQuota](admission.ClientQuota), -1
    for row, network in zip(rows[is_busy].tolist(), networks[is_busy].tolist(), strict=True):
        if days[row] != current_day:
            current_day = days[row]
            quotas.clear()
        quota, pages = quotas[network], visits.get_pages(row)
        may_be_proxy = address_counts[current_day] <= admission.MAX_PROXY_COUNT
        if quota.admit_visit(pages, int(visits.clients[row]), may_be_proxy):
            views = enumerate(pages, visits.starts[row])
            visits.repeated_views += [
                view for view, page in views if quota.is_repeated_page(page, may_be_proxy)
            ]
        else:
            mask[row] = True
    return mask
