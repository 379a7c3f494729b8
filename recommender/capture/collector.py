"""Moves idle visits from the live backends to the database, exactly once."""

import time
from collections.abc import Callable, Sequence

from recommender import database
from recommender.capture import backends, log
from recommender.capture.finished import FinishedVisit, store_visits
from recommender.capture.quotas import BatchAdmission, prune_admission_state
from recommender.catalogue.hosts import resolve_sites
from recommender.conf import get_config
from recommender.models.visits import ProcessedBatch
from recommender.time_units import DAY

BATCH_SIZE = 500

type Aggregator = Callable[[Sequence[FinishedVisit]], None]


def collect_visits(aggregate: Aggregator) -> int:
    """Return the number of visits stored. `aggregate` also gets the one-page visits, in each transaction."""
    idle_since, stored_count = time.time() - get_config().VISIT_TIMEOUT, 0
    # Redis first, because it takes back the parts of its logs that went to the database.
    for backend in reversed(backends.list_backends()):
        while batch := backend.claim_batch(idle_since, BATCH_SIZE):
            stored_count += _store_batch(batch, aggregate)
            backend.release_batch(batch.name)
    expired = ProcessedBatch.objects.filter(stored__lt=idle_since - log.RETENTION_SECONDS - DAY)
    if expired.exists():
        expired.delete()
    prune_admission_state()
    return stored_count


def _store_batch(batch: backends.Batch, aggregate: Aggregator) -> int:
    # A conversion counts even if the rest of its visit does not.
    event_lists = [
        events if _is_countable(text, events) else [event for event in events if event.conversion]
        for text in batch.logs
        for events in log.parse_log(text)
    ]
    sites = resolve_sites({events[0].host for events in event_lists if events})
    visits = [
        log.build_visit(events, sites[events[0].host])
        for events in event_lists
        if events and events[0].host in sites
    ]
    visits.sort(key=lambda visit: visit.steps[0].time if visit.steps else 0)
    admission = BatchAdmission([visit for visit in visits if visit.steps or visit.conversions])
    with database.atomic():
        _, is_new = ProcessedBatch.objects.get_or_create({"stored": int(time.time())}, batch=batch.name)
        if not is_new:
            return 0
        admission.save()
        stored_count = store_visits(admission.admitted)
        aggregate(admission.admitted)
    return stored_count


def _is_countable(text: str, events: Sequence[log.Event]) -> bool:
    return len(text) < log.MAX_BYTES and all(event.kind != log.DROP for event in events)
