"""A training file and a test file as visits in memory, for `recommender_evaluate`."""

from datetime import tzinfo

import numpy as np

from recommender.importing import page_views
from recommender.importing.importer import Importer, ImportOptions
from recommender.mining.features import SiteMetadata
from recommender.mining.path_features import encode_paths
from recommender.mining.visits import GAP, Visits
from recommender.pipeline.evaluation import Split


def _read_visits(
    filename: str, options: ImportOptions, indices: dict[str, int]
) -> tuple[list[list[int]], int]:
    """Return a file's visits and day count. New paths are added to `indices`, whatever their host."""
    importer = Importer(options)
    groups = importer.read_files([filename])
    paths = [path for _, path in importer.pages.indices]
    # build_visits needs pages that are indexed in the order of their paths.
    ranks = {path: rank for rank, path in enumerate(sorted(set(paths)))}
    page_ranks, page_keys = np.array([ranks[path] for path in paths]), [("", path) for path in ranks]
    index_by_rank = np.array([indices.setdefault(path, len(indices) + GAP) for path in ranks])
    visits, days = [], set[int]()
    for views in groups:
        arrays = importer.build_admitted_visits(views, page_ranks, page_keys)
        arrays.select_rows(arrays.lengths > 1)
        days.update(arrays.days.tolist())
        pages = index_by_rank[arrays.pages].tolist()
        visits += [pages[start:end] for start, end in zip(arrays.starts, arrays.ends, strict=True)]
    return visits, len(days)


def split_files(train: str, test: str, timezone: tzinfo, date_order: str | None) -> Split:
    """Every page of the training file may be recommended. A page that only the test file has is a miss."""
    options, indices = ImportOptions(timezone, date_order), {page_views.GAP: GAP}
    train_lists, day_count = _read_visits(train, options, indices)
    test_lists, _ = _read_visits(test, options, indices)
    paths = list(indices)[1:]
    train_visits, test_visits = (Visits.from_lists(lists, len(paths)) for lists in (train_lists, test_lists))
    is_known = np.isin(np.arange(len(paths)), train_visits.pages)
    site = SiteMetadata(is_known, np.zeros(len(paths), np.int32), None, encode_paths(paths), day_count)
    return Split(train_visits, test_visits, site)
