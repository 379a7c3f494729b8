"""The same rules, mined by other tools."""

from typing import Any

import duckdb
import numpy as np

from recommender.mining.visits import Visits

DIRECT_RULES_SQL = """
CREATE TABLE held AS
    SELECT * FROM (SELECT DISTINCT visit, page FROM views) QUALIFY count(*) OVER (PARTITION BY visit) >= 2;
CREATE TABLE direct AS
    SELECT source, target, n / visits AS confidence
    FROM (
        SELECT a.page AS source, b.page AS target, count(*) AS n
        FROM held a JOIN held b ON a.visit = b.visit AND a.page <> b.page GROUP BY ALL HAVING n >= 2
    ) JOIN (SELECT page AS source, count(*) AS visits FROM held GROUP BY ALL) USING (source)
    WHERE n / visits >= 0.01
"""
COMPLEX_RULES_SQL = """
CREATE TABLE sums AS
    SELECT a.source, b.target, sum(a.confidence * b.confidence) AS total, count(*) AS ways
    FROM direct a JOIN direct b ON a.target = b.source AND a.source <> b.target GROUP BY ALL;
CREATE TABLE complex AS
    SELECT source, target, (coalesce(confidence, 0) + coalesce(indirect, 0)) / 2 AS score
    FROM direct FULL JOIN (
        SELECT source, target, total / (SELECT max(ways) FROM sums) AS indirect
        FROM sums WHERE indirect >= 0.0001 * (1 - 1e-12)
    ) USING (source, target)
"""


def load_duckdb(visits: Visits, threads: int) -> Any:
    db = duckdb.connect(config={"threads": threads})
    db.register(
        "arrays",
        {
            "visit": np.repeat(np.arange(len(visits), dtype=np.int32), np.diff(visits.starts)),
            "page": visits.pages,
        },
    )
    db.execute("CREATE TABLE views AS FROM arrays")
    return db


def mine_with_duckdb(db: Any) -> dict[str, int]:
    """Every complex rule under the default thresholds. It is spared ranking them, which we do."""
    db.execute(DIRECT_RULES_SQL).execute(COMPLEX_RULES_SQL)
    queries = {
        "direct_rules": "SELECT count(*) FROM direct",
        "max_T": "SELECT max(ways) FROM sums",
        "indirect_pairs": "SELECT count(*) FROM sums",
        "complex_rules": "SELECT count(*) FROM complex",
    }
    return {name: db.execute(query).fetchone()[0] for name, query in queries.items()}


def mine_with_pyfim(transactions: list[list[int]]) -> int:
    import fim

    return len(fim.fpgrowth(transactions, target="r", supp=-2, conf=1, zmin=2, zmax=2, report="c", mode="o"))
