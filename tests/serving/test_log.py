"""From the lines of a live log to a finished visit."""

import random

from recommender.capture import log
from recommender.capture.cookies import compute_checksum
from recommender.capture.finished import Step

START = 1_800_000_000


def format_view(second, path, *lists, **fields):
    shown_lists = [log.ShownList(list(links), list(links.values())) for links in lists]
    return log.Event(START + second, 1800, log.VIEW, "", path, lists=shown_lists, **fields).encode()


def format_click(second, path, page_id, target):
    return log.Event(
        START + second, 1800, log.CLICK, "", path, target_id=page_id, target_path=target
    ).encode()


def parse_paths(*lines):
    return [
        [step.path for step in log.build_visit(events, "").steps] for events in log.parse_log("".join(lines))
    ]


def test_line_order_and_duplicates_do_not_change_the_visits():
    lines = 2 * [
        format_view(0, "/a/", {2: "next", 3: "popular"}, {4: log.TRAIL}, flags=log.REPORTED),
        format_view(1, "/a/", {2: "next", 2**31 - 1: "related"}),
        format_view(2, "/other-tab/"),
        format_click(3, "/a/", 2, "/b/"),
        format_click(4, "/a/", 9, "/never-shown/"),
        format_view(5.25, "/b/", {3: "together"}),
        format_view(6, "/never-shown/"),
        format_view(5000, "/later/"),
    ]
    shown = [(2, 0, "next"), (3, 1, "popular"), (4, 0, log.TRAIL), (2**31 - 1, 1, "related")]
    expected = [
        Step(START, "/a/", shown=shown, clicked={2}),
        Step(START + 2, "/other-tab/"),
        Step(START + 5.25, "/b/", shown=[(3, 0, "together")], from_recommendation=True),
        Step(START + 6, "/never-shown/"),
    ]
    for seed in range(20):
        random.Random(seed).shuffle(lines)
        first, second = log.parse_log("".join(lines))
        assert (log.build_visit(first, "").steps, len(second)) == (expected, 1)


def test_version_1_lines_are_read_beside_new_ones():
    start, end = START * 10**6, (START + 1800) * 10**6
    text = (
        f"{start}\t{end}\tv\t\t/a/\t\t0200000003000000fcffffff\tnext popular,trail,\n"
        f"{start + 1}\t{end}\tc\t\t/a/\t\t\t2 /b/\n"
    )
    [events] = log.parse_log(text + format_view(9, "/b/"))
    assert log.build_visit(events, "").steps == [
        Step(START, "/a/", shown=[(2, 0, "next"), (3, 1, "popular"), (4, 0, log.TRAIL)], clicked={2}),
        Step(START + 9, "/b/", from_recommendation=True),
    ]


def test_gap_is_inserted_only_for_a_referrer_that_the_log_lacks():
    views = format_view(0, "/a/"), format_view(1, "/b/")
    for referrer, expected in ("/a/", ["/a/", "/b/", "/c/"]), ("/x/", ["/a/", "/b/", "", "/c/"]):
        assert parse_paths(*views, format_view(2, "/c/", missed_path=compute_checksum(referrer))) == [
            expected
        ]


def test_malformed_line_loses_only_itself():
    assert parse_paths(format_view(0, "/a/"), format_view(1, "/b/")[:20], "\nx\n", format_view(2, "/c/")) == [
        ["/a/", "/c/"]
    ]


def test_click_without_view_creates_no_step():
    assert parse_paths(format_click(0, "/a/", 2, "/b/")) == [[]]
