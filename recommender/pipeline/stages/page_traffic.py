"""The stage that copies each page's traffic totals to its Page row."""

from itertools import batched

import numpy as np
from scipy.sparse import csr_array

from recommender import database
from recommender.models.pages import Page
from recommender.pipeline.context import RunContext
from recommender.pipeline.planning import Plan
from recommender.pipeline.stages.preparation import PreparedSite

TRAFFIC_COLUMNS = ("visits", "page_views", "entrances", "exits")


def update_page_traffic(context: RunContext, plan: Plan) -> None:
    """Set TRAFFIC_COLUMNS. A page that is not recommendable gets only `visits`."""
    counts_by_id: dict[int, list[int]] = {}
    for prepared in context.get_results(PreparedSite):
        graph = context.store.get(prepared.graph)
        stored = zip(graph.stored_visits.indices.tolist(), graph.stored_visits.data.tolist(), strict=True)
        counts_by_id |= {page_id: [visit_count, 0, 0, 0] for page_id, visit_count in stored}
        ids, columns = np.unique(graph.traffic.indices, return_inverse=True)
        compact = csr_array((graph.traffic.data, columns, graph.traffic.indptr), (4, len(ids)))
        counts_by_id.update(zip(ids.tolist(), compact.toarray().T.tolist(), strict=True))
    changed = [
        (page_id, *counts)
        for page_id, *stored_counts in Page.objects.iter_rows(*TRAFFIC_COLUMNS, batch_size=20_000)
        if (counts := counts_by_id.get(page_id, [0, 0, 0, 0])) != stored_counts
    ]
    assignments = ", ".join(f"{name} = column{index}" for index, name in enumerate(TRAFFIC_COLUMNS, 2))
    sql = f"UPDATE {Page._meta.db_table} SET {assignments} FROM (VALUES %s) AS v WHERE id = column1"
    # Without the id range, PostgreSQL scans the whole table for each batch.
    sql += " AND id BETWEEN %d AND %d"
    for batch in batched(changed, 2000):
        with context.lease.transaction(), database.get_connection().cursor() as cursor:
            cursor.execute(sql % (",".join(map(str, batch)), batch[0][0], batch[-1][0]))
