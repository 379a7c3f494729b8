"""Import orders from tables with the columns `order`, `path` and an optional `time`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from recommender.importing.fields import FIELD_NAMES
from recommender.importing.importer import Importer, ImportOptions
from recommender.importing.order_writer import TIME_TOLERANCE, ImportedOrder, OrderCounts, write_orders
from recommender.importing.page_views import PageViews
from recommender.importing.report import InvalidImportError

ORDER_FIELD_NAMES = {
    "visit": "order orderid ordernumber orderno invoice invoiceno invoicenumber transactionid basketid",
    **{field: FIELD_NAMES[field] for field in ("path", "time", "date", "host")},
}


def import_orders(filenames: Sequence[str], options: ImportOptions, dry_run: bool) -> str:
    """Store the files' new orders, and return a summary. Every file is read before any order is stored."""
    importer = Importer(replace(options, field_names=ORDER_FIELD_NAMES))
    groups = [rows for rows in importer.read_files(filenames) if len(rows.pages)]
    if not all(rows.has_visit_ids for rows in groups):
        raise InvalidImportError("--orders takes a table with the columns order and path, not an access log.")
    pages, page_indices = importer.resolve_pages(groups, dry_run)
    counts = [write_orders(list(_iter_orders(rows, pages, page_indices)), dry_run) for rows in groups]
    total = OrderCounts(*map(sum, zip((0, 0, 0), *counts, strict=True)))
    report = importer.report
    return "\n".join([*report.list_reading_lines(dry_run), total.format_summary(dry_run), *report.notes])


def _iter_orders(
    rows: PageViews, pages: Sequence[tuple[str, str]], page_indices: NDArray[np.int32]
) -> Iterator[ImportedOrder]:
    names, times = rows.clients, rows.times.astype(np.int64)
    row_pages = page_indices[rows.pages]
    ordered = np.lexsort((times, names))
    ordered = ordered[row_pages[ordered] >= 0]
    names, times, row_pages = names[ordered], times[ordered], row_pages[ordered]
    # Order numbers can restart, such as each year.
    is_first = np.ones(len(names), np.bool_)
    is_first[1:] = (names[1:] != names[:-1]) | (np.diff(times) > TIME_TOLERANCE)
    starts = np.flatnonzero(is_first)
    spans = list(pairwise([*starts.tolist(), len(names)]))
    # In the files' sequence, which is all that dates the orders of a file without times.
    for index in np.argsort(ordered[starts]).tolist():
        start, end = spans[index]
        items = [pages[page] for page in dict.fromkeys(row_pages[start:end].tolist())]
        paths = [path for site, path in items if path and site == items[0][0]]
        yield ImportedOrder(items[0][0], paths, None if rows.digest else int(times[start]), int(names[start]))
