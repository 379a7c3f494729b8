import pytest
from django.db import connection

from bench import simulate
from recommender.models.visits import Visit
from recommender.pipeline import learning, retention, scheduler


def get_table_sizes():
    with connection.cursor() as cursor:
        cursor.execute("SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables")
        return {table: size for table, size in cursor.fetchall() if table.startswith("recommender_")}


def run_vacuum(option=""):
    with connection.cursor() as cursor:
        cursor.execute(f"VACUUM {option}")


@pytest.mark.drill
@pytest.mark.skipif(connection.vendor != "postgresql", reason="measures PostgreSQL's tables")
def test_the_tables_stop_growing(transactional_db, configure, monkeypatch):
    """200 runs, four to a day. VACUUM stands in for the autovacuum that the hours between runs allow."""
    configure(TRUSTED=[".*"], WINDOW_DAYS=10)
    monkeypatch.setattr(retention, "GRACE_SECONDS", 0)
    monkeypatch.setattr(learning, "REFIT_FRACTION", 10)
    totals = []
    for run in range(200):
        simulate.store_visits(simulate.generate_visits(500, 1000, seed=run), days=1)
        Visit.objects.filter(day__gt=1000).update(day=run // 4)
        scheduler.run_mining()
        retention.prune_replaced()
        run_vacuum()
        totals.append(sum(get_table_sizes().values()))
    run_vacuum("FULL")
    compacted_bytes = sum(get_table_sizes().values())
    print(f"MB after 50, 100, 150 and 200 runs: {[round(total / 1e6, 1) for total in totals[49::50]]}")
    print(f"MB when packed tight: {compacted_bytes / 1e6:.1f}")
    assert max(totals[150:]) < 1.1 * max(totals[50:100])
    # Room for two generations, as one is written while the other serves.
    assert totals[-1] < 3 * compacted_bytes
