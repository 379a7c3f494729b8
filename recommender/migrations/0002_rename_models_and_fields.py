from django.db import migrations, models

MODEL_NAMES = {
    "Content": "PageContent",
    "Duty": "TaskLease",
    "Fault": "ErrorCounter",
    "Forgotten": "PurgedPattern",
    "GroupTotal": "ExperimentTotal",
    "Listing": "RecommendationList",
    "Receipt": "ProcessedBatch",
    "Relay": "LinkSource",
    "SlotTotal": "PositionTotal",
}
CRAWL_FIELDS = {"found": "is_reachable", "checked": "crawled_at", "due": "due_at", "errors": "error_count"}
FIELD_NAMES = {
    "daytotal": {"listed": "views_with_links", "ruled": "views_with_learned_links"},
    "experimenttotal": {"trial": "experiment", "squares": "sum_of_squares"},
    "host": {"checked": "crawled_at"},
    "linksource": CRAWL_FIELDS | {"listing": "index_path", "relays": "link_sources"},
    "livevisit": {"entries": "entry_count", "seen": "last_seen_at"},
    "page": CRAWL_FIELDS
    | {
        "added": "added_at",
        "barred": "disallow_reason",
        "doubted": "needs_recrawl",
        "lost": "last_reachable_clock",
    },
    "pagecontent": {"relays": "link_sources"},
    "pagetotal": {"offered": "inbound_shown", "chosen": "inbound_clicked"},
    "recommendationlist": {"since": "first_generation"},
    "run": {"swept": "is_pruned"},
    "siterun": {"memory": "checkpoint"},
    "trail": {"travelled": "expected_count"},
    "visit": {"guided": "from_recommendation", "mark": "checksum"},
}


class Migration(migrations.Migration):
    dependencies = [("recommender", "0001_initial")]

    operations = [
        # RenameField does not update the fields and conditions of indexes, so these are recreated.
        migrations.RemoveIndex("page", "recommender_page_due"),
        migrations.RemoveIndex("page", "recommender_page_doubted"),
        migrations.RemoveIndex("listing", "recommender_listing_empty"),
        migrations.RemoveIndex("relay", "recommender_relay_listing"),
        migrations.RemoveConstraint("relay", "recommender_relay_identity"),
        migrations.RenameIndex("listing", "recommender_list_page", "recommender_listing_page"),
        *(migrations.RenameModel(old, new) for old, new in MODEL_NAMES.items()),
        *(
            migrations.RenameField(model, old, new)
            for model, fields in FIELD_NAMES.items()
            for old, new in fields.items()
        ),
        migrations.AlterField(
            "pagecontent",
            "page",
            models.OneToOneField(
                "recommender.page", models.CASCADE, primary_key=True, related_name="content", serialize=False
            ),
        ),
        migrations.AddIndex(
            "page",
            models.Index(
                fields=["due_at"], condition=models.Q(due_at__isnull=False), name="recommender_page_due"
            ),
        ),
        migrations.AddIndex(
            "page",
            models.Index(
                fields=["id"], condition=models.Q(needs_recrawl=True), name="recommender_page_recrawl"
            ),
        ),
        migrations.AddIndex(
            "recommendationlist",
            models.Index(
                fields=["first_generation"], condition=models.Q(digest=0), name="recommender_list_empty"
            ),
        ),
        migrations.AddIndex(
            "linksource", models.Index(fields=["site", "index_path"], name="recommender_source_index_path")
        ),
        migrations.AddConstraint(
            "linksource", models.UniqueConstraint(fields=["site", "path"], name="recommender_source_identity")
        ),
    ]
