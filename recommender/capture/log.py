"""A visitor's live log: one line for each event. It is append-only, so concurrent tabs lose nothing."""

from array import array
from collections.abc import Iterable, Sequence
from copy import replace
from operator import attrgetter

from msgspec import Struct, json

from recommender.capture.cookies import compute_checksum
from recommender.capture.errors import record_error
from recommender.capture.finished import Conversion, FinishedVisit, Step
from recommender.time_units import DAY

MAX_BYTES = 1_500_000
RETENTION_SECONDS = 8 * DAY
"""How long Redis keeps a log that no worker collects."""
VIEW, CLICK, DROP, CONVERSION = "v", "c", "d", "o"
MOVE = "m"
"""Cancels the conversion that has the same time, which is now in another log."""
REPORTED, RELOAD, HELD_OUT, COMPARED, CREDENTIALS = "r", "l", "h", "c", "a"
SHARED = "s"
"""Flags a view whose response could not update the cookie, so that the script reports it as a new step."""
TRAIL = "trail"
"""The reason of a trail's links, which are counted but not damped."""


class ShownList(Struct, array_like=True):
    page_ids: list[int]
    reasons: list[str]
    # Names the list in reports. See `RecommendationQuery.label`.
    label: str = ""


class Event(Struct, array_like=True, omit_defaults=True):
    """Stored as a JSON array, so a new field goes last and has a default."""

    time: float
    # VISIT_TIMEOUT at that time, so that lowering the setting does not split the logged visits.
    timeout: int
    kind: str
    host: str
    # Empty for a fragment, whose lists belong to the last step.
    path: str = ""
    flags: str = ""
    lists: Sequence[ShownList] = ()
    # The checksum of a same-site referrer that the cookie did not contain.
    missed_path: int = 0
    # A clicked link's page id and path.
    target_id: int = 0
    target_path: str = ""
    # `clients.compute_client_key`, on a visit's first page view.
    client_key: str = ""
    # A conversion's name, item paths, value and currency.
    conversion: tuple[str, Sequence[str], float, str] | None = None

    def encode(self) -> str:
        return _encoder.encode(self).decode() + "\n"


# msgspec rejects lazy strings and subclasses of str, such as a template's literals.
_encoder, _decoder = json.Encoder(enc_hook=lambda value: str.__str__(str(value))), json.Decoder(Event)


def parse_events(text: str) -> list[Event]:
    events = []
    # A retried write repeats its lines.
    for line in dict.fromkeys(text.splitlines()):
        try:
            events.append(_decoder.decode(line) if line.startswith("[") else _parse_version_1_line(line))
        except ValueError:
            record_error("lost", "A line of a live visit's log is malformed.")
    moved_times = {event.time for event in events if event.kind == MOVE}
    return [
        event for event in events if event.time not in moved_times or event.kind not in (MOVE, CONVERSION)
    ]


def parse_log(text: str) -> list[list[Event]]:
    """Split a log into visits. It has several if the visitor returned before a worker collected it."""
    visits: list[list[Event]] = []
    end_time = 0.0
    # Processes flush independently, so lines arrive out of order.
    for event in sorted(parse_events(text), key=attrgetter("time")):
        if event.time > end_time:
            visits.append([])
        visits[-1].append(event)
        end_time = event.time + event.timeout
    return visits


def _parse_version_1_line(line: str) -> Event:
    """Read the tab-separated format of version 0.1, whose times are microseconds and ids are hex int32s."""
    start, end, kind, host, path, flags, packed_ids, detail = line.split("\t")
    event = Event(int(start) / 1e6, (int(end) - int(start)) // 10**6, kind, host, path, flags)
    if kind == CLICK:
        target_id, _, target_path = detail.partition(" ")
        return replace(event, target_id=int(target_id), target_path=target_path)
    page_ids = map(abs, array("i", bytes.fromhex(packed_ids)))
    reason_lists = map(str.split, detail.split(","))
    return replace(
        event, lists=[ShownList([next(page_ids, 0) for _ in reasons], reasons) for reasons in reason_lists]
    )


def build_visit(events: Sequence[Event], site: str) -> FinishedVisit:
    steps: list[Step] = []
    latest_steps: dict[str, Step] = {}
    path_checksums, groups = set[int](), set[tuple[bool, bool]]()
    clicks: list[tuple[Event, Step | None]] = []
    unreported_paths = set[str]()
    for event in events:
        if event.kind == CLICK:
            clicks.append((event, latest_steps.get(event.path)))
        if event.kind != VIEW or not (path := event.path or (steps and steps[-1].path)):
            continue
        step = latest_steps.get(path)
        # Another tab's view may come between a shared response and its report.
        if is_same_view := REPORTED in event.flags and path in unreported_paths:
            unreported_paths.remove(path)
        if step is None or not (step is steps[-1] or RELOAD in event.flags or is_same_view):
            if steps and event.missed_path and event.missed_path not in path_checksums:
                steps.append(Step(event.time, "", reported=True))
            step = latest_steps[path] = Step(event.time, path, reported=True)
            steps.append(step)
            path_checksums.add(compute_checksum(path))
            if SHARED in event.flags:
                unreported_paths.add(path)
        step.reported &= REPORTED in event.flags or not event.path
        step.has_credentials |= CREDENTIALS in event.flags
        step.shown = list(dict.fromkeys([*step.shown, *_iter_shown_links(event)]))
        for shown in event.lists:
            # A link counts for the first list that has it, and for a trail only if no other list has it.
            new_ids = [page for page in shown.page_ids if step.list_labels.get(page, TRAIL).startswith(TRAIL)]
            step.list_labels |= dict.fromkeys(new_ids if shown.label else (), shown.label)
        groups.add((HELD_OUT in event.flags, COMPARED in event.flags))
    _attribute_clicks(steps, clicks)
    # A visit during which the holdout started or stopped belongs to neither group.
    held_out = True if groups == {(True, False)} else False if groups == {(False, True)} else None
    client_key = next((event.client_key for event in events if event.client_key), "")
    return FinishedVisit(site, steps, held_out, client_key, list_conversions(events))


def list_conversions(events: Sequence[Event]) -> list[Conversion]:
    return [Conversion(event.time, *event.conversion) for event in events if event.conversion]


def _iter_shown_links(event: Event) -> Iterable[tuple[int, int, str]]:
    for shown in event.lists:
        yield from zip(shown.page_ids, range(len(shown.reasons)), shown.reasons, strict=False)


def _attribute_clicks(steps: Sequence[Step], clicks: Iterable[tuple[Event, Step | None]]) -> None:
    """Count each click on the step that showed its link, and mark the next view of its target."""
    target_paths: dict[int, list[str]] = {}
    for click, step in clicks:
        if step and any(link[0] == click.target_id for link in step.shown):
            step.clicked.add(click.target_id)
            target_paths.setdefault(id(step), []).append(click.target_path)
    pending_paths = set[str]()
    for step in steps:
        step.from_recommendation = step.path in pending_paths
        pending_paths.discard(step.path)
        pending_paths.update(target_paths.get(id(step), ()))
