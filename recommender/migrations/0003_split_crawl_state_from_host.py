from django.db import migrations, models

# The columns of Host that move, with their names in CrawlState.
MOVED_FIELDS = {
    "origin": "origin",
    "error": "home_error",
    "crawled_at": "crawled_at",
    "robots": "robots_txt",
    "robots_failed": "robots_failed",
    "policy": "policy_digests",
    "unsettled": "needs_reconciliation",
    "healthy": "is_healthy",
    "clock": "retention_clock",
}
COPY_STATE = f"""
    INSERT INTO recommender_crawlstate (site, home_crawled_at, {", ".join(MOVED_FIELDS.values())})
    SELECT site, compared_at, {", ".join(MOVED_FIELDS)} FROM recommender_host WHERE name = site
"""
RESTORE_STATE = f"""
    UPDATE recommender_host SET ({", ".join(MOVED_FIELDS)}) = (
        SELECT {", ".join(MOVED_FIELDS.values())} FROM recommender_crawlstate WHERE site = name
    ) WHERE name IN (SELECT site FROM recommender_crawlstate)
"""


class Migration(migrations.Migration):
    dependencies = [("recommender", "0002_rename_models_and_fields")]

    operations = [
        migrations.CreateModel(
            "CrawlState",
            [
                ("site", models.CharField(blank=True, max_length=253, primary_key=True, serialize=False)),
                ("origin", models.CharField(max_length=300)),
                ("home_error", models.TextField(blank=True, db_default="")),
                ("crawled_at", models.FloatField(db_default=0)),
                ("home_crawled_at", models.FloatField(db_default=0)),
                ("robots_txt", models.TextField(blank=True, null=True)),
                ("robots_failed", models.BooleanField(db_default=False)),
                ("policy_digests", models.JSONField(default=dict)),
                ("needs_reconciliation", models.BooleanField(db_default=False)),
                ("is_healthy", models.BooleanField(db_default=False)),
                ("retention_clock", models.FloatField(db_default=0)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.RenameField("host", "greeted", "compared_at"),
        migrations.AddField("host", "is_main_origin", models.BooleanField(db_default=False)),
        # Reversing RemoveField needs a default.
        migrations.AlterField("host", "origin", models.CharField(max_length=300, default="")),
        migrations.RunSQL([COPY_STATE], [RESTORE_STATE]),
        migrations.RunSQL(
            "UPDATE recommender_host SET is_main_origin = TRUE WHERE name <> site AND origin <> ''",
            "UPDATE recommender_host SET origin = 'https://' || name WHERE is_main_origin",
        ),
        *(migrations.RemoveField("host", name) for name in MOVED_FIELDS),
    ]
