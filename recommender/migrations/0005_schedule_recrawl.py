from django.db import migrations

# Crawled pages need their types and objects. An allowed page must now pass a request, despite robots.txt.
SCHEDULE_RECRAWL = """
    UPDATE recommender_page SET due_at = 0
    WHERE allowed OR (due_at > 0 AND id IN (SELECT page_id FROM recommender_pagecontent))
"""


class Migration(migrations.Migration):
    dependencies = [("recommender", "0004_add_items_orders_and_probes")]

    operations = [migrations.RunSQL(SCHEDULE_RECRAWL, migrations.RunSQL.noop)]
