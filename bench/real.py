"""Read the public clickstreams: CSV files with the columns visit and path."""

import csv
import gzip
from itertools import groupby
from pathlib import Path

from recommender.mining.visits import Visits

DATASET_NAMES = ("epa", "wikispeedia", "yoochoose", "diginetica")


def read_visits(file: Path) -> list[list[str]]:
    with gzip.open(file, "rt") as stream:
        visits = groupby(csv.DictReader(stream), lambda row: row["visit"])
        return [[row["path"] for row in rows] for _, rows in visits]


def encode_visits(visits: list[list[str]], page_indices: dict[str, int]) -> Visits:
    """Paths that are missing from `page_indices` are added to it."""
    lists = [[page_indices.setdefault(path, len(page_indices)) for path in visit] for visit in visits]
    return Visits.from_lists(lists, len(page_indices))
