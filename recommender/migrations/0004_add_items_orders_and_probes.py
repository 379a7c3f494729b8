from django.db import migrations, models

import recommender.models.pages


def create_id_field() -> models.BigAutoField[int, int]:
    return models.BigAutoField("ID", auto_created=True, primary_key=True, serialize=False)


class Migration(migrations.Migration):
    dependencies = [
        ("recommender", "0003_split_crawl_state_from_host"),
    ]

    operations = [
        migrations.AddField("page", "entrances", models.IntegerField(db_default=0)),
        migrations.AddField("page", "exits", models.IntegerField(db_default=0)),
        migrations.AddField("page", "page_views", models.IntegerField(db_default=0)),
        migrations.AddField("trail", "walk_count", models.IntegerField(blank=True, null=True)),
        migrations.CreateModel(
            name="TypeOverride",
            fields=[
                ("id", create_id_field()),
                ("pattern", models.CharField(max_length=1000, unique=True, verbose_name="page or pattern")),
                (
                    "page_type",
                    models.CharField(
                        choices=[("item", "Item"), ("index", "Index page"), ("form", "Form page")],
                        max_length=10,
                        verbose_name="page type",
                    ),
                ),
            ],
            options={"verbose_name": "page type correction", "verbose_name_plural": "page type corrections"},
        ),
        migrations.AddField(
            "page",
            "detected_type",
            models.CharField(
                choices=[("item", "Item"), ("index", "Index page"), ("form", "Form page")],
                db_default="item",
                max_length=10,
            ),
        ),
        migrations.AddField(
            "page", "model_label", models.CharField(blank=True, db_default="", max_length=200)
        ),
        migrations.AddField("page", "object_id", models.CharField(blank=True, db_default="", max_length=255)),
        migrations.AddField(
            "page",
            "page_type",
            models.CharField(
                choices=[("item", "Item"), ("index", "Index page"), ("form", "Form page")],
                db_default="item",
                max_length=10,
            ),
        ),
        migrations.AddField("page", "translation_group", models.IntegerField(blank=True, null=True)),
        migrations.AddField("pagecontent", "features", models.JSONField(blank=True, null=True)),
        migrations.AddIndex(
            model_name="page",
            index=models.Index(fields=["model_label", "object_id"], name="recommender_page_object"),
        ),
        migrations.CreateModel(
            name="Order",
            fields=[
                ("id", create_id_field()),
                ("placed_at", models.BigIntegerField(db_index=True)),
                ("has_time", models.BooleanField()),
                ("pages", models.BinaryField()),
                ("paths_digest", models.BigIntegerField()),
                ("checksum", models.SmallIntegerField(blank=True, null=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddField("page", "is_available", models.BooleanField(db_default=True)),
        migrations.CreateModel(
            name="TrafficTotal",
            fields=[
                ("id", create_id_field()),
                ("day", models.IntegerField()),
                ("page", models.IntegerField()),
                ("visits", models.BigIntegerField()),
            ],
            options={"default_permissions": (), "unique_together": {("day", "page")}},
        ),
        migrations.RemoveField(model_name="job", name="expires"),
        migrations.CreateModel(
            name="DailyQuota",
            fields=[
                ("address_key", models.CharField(max_length=12, primary_key=True, serialize=False)),
                ("day", models.IntegerField(db_index=True)),
                ("visit_count", models.IntegerField()),
                ("counters", models.BinaryField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="RefusedVisitCount",
            fields=[
                ("id", create_id_field()),
                ("day", models.IntegerField()),
                ("reason", models.CharField(max_length=20)),
                ("live", models.BooleanField()),
                ("count", models.BigIntegerField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddField("crawlstate", "backoff_count", models.SmallIntegerField(db_default=0)),
        migrations.AddField(
            "crawlstate", "control_path", models.CharField(blank=True, db_default="", max_length=1000)
        ),
        migrations.AddField("crawlstate", "has_anonymous_views", models.BooleanField(db_default=False)),
        migrations.AddField(
            "crawlstate", "home_reason", models.CharField(blank=True, db_default="", max_length=10)
        ),
        migrations.AddField("crawlstate", "limits_reached", models.JSONField(default=dict)),
        migrations.AddField("crawlstate", "paused_until", models.FloatField(db_default=0)),
        migrations.AddField("crawlstate", "probe_confirmed_at", models.FloatField(db_default=0)),
        migrations.AddField("crawlstate", "probe_error", models.TextField(blank=True, db_default="")),
        migrations.AddField(
            "crawlstate", "probe_origin", models.CharField(blank=True, db_default="", max_length=300)
        ),
        migrations.AddField("crawlstate", "public_robots_txt", models.TextField(blank=True, db_default="")),
        migrations.AddField("crawlstate", "request_limit", models.IntegerField(db_default=0)),
        migrations.AddField("linksource", "failing_since", models.FloatField(db_default=0)),
        migrations.AddField(
            "page",
            "audience",
            models.SmallIntegerField(
                choices=[(0, "Unknown"), (1, "Authenticated"), (2, "Anonymous")], db_default=0
            ),
        ),
        migrations.AddField("page", "failing_since", models.FloatField(db_default=0)),
        migrations.AddField(
            "page",
            "probe_status",
            models.CharField(
                blank=True,
                choices=[("passed", "Passed"), ("restricted", "Restricted"), ("unconfirmed", "Unconfirmed")],
                db_default="",
                max_length=11,
            ),
        ),
        migrations.AlterField(
            "linksource",
            "reason",
            models.CharField(
                blank=True, choices=recommender.models.pages.get_reason_choices, db_default="", max_length=200
            ),
        ),
        migrations.AlterField(
            "page",
            "disallow_reason",
            models.CharField(
                blank=True, choices=recommender.models.pages.get_reason_choices, db_default="", max_length=10
            ),
        ),
        migrations.AlterField(
            "page",
            "reason",
            models.CharField(
                blank=True, choices=recommender.models.pages.get_reason_choices, db_default="", max_length=200
            ),
        ),
        migrations.AlterField(
            "recommendationlist",
            "kind",
            models.CharField(
                choices=[
                    ("blend", "Blend"),
                    ("rules", "Rules"),
                    ("trail", "Trail"),
                    ("direct", "Direct"),
                    ("steps", "Steps"),
                    ("similar", "Similar"),
                    ("basket", "Basket"),
                    ("trending", "Trending"),
                    ("sequence", "Sequence"),
                ],
                max_length=8,
            ),
        ),
        migrations.AddField("pagecontent", "unfollowed_links", models.BinaryField(default=b"")),
        migrations.CreateModel(
            name="RenderedLists",
            fields=[
                ("id", create_id_field()),
                ("is_fetched", models.BooleanField()),
                ("queries", models.TextField(blank=True)),
                ("rendered_at", models.FloatField()),
                (
                    "page",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=models.CASCADE,
                        related_name="rendered_lists",
                        to="recommender.page",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("page", "is_fetched"), name="recommender_rendered_lists_page"
                    )
                ],
            },
        ),
        migrations.AddField("page", "is_unpublished", models.BooleanField(db_default=False)),
        migrations.AlterField(
            "block", "pattern", models.CharField(max_length=1000, verbose_name="page or pattern")
        ),
        migrations.AlterField(
            "typeoverride", "pattern", models.CharField(max_length=1000, verbose_name="page or pattern")
        ),
        migrations.AddField("block", "project", models.CharField(editable=False, max_length=253, null=True)),
        migrations.AddField("pin", "project", models.CharField(editable=False, max_length=253, null=True)),
        migrations.AddField(
            "typeoverride", "project", models.CharField(editable=False, max_length=253, null=True)
        ),
        migrations.AddField(
            "block", "author", models.CharField(db_default="", editable=False, max_length=255)
        ),
        migrations.AddField("pin", "author", models.CharField(db_default="", editable=False, max_length=255)),
        migrations.AddField(
            "typeoverride", "author", models.CharField(db_default="", editable=False, max_length=255)
        ),
        migrations.AlterField("daytotal", "day", models.IntegerField()),
        migrations.AddField(
            "daytotal",
            "id",
            models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"),
        ),
        migrations.AlterField(
            "pagetotal",
            "page",
            models.ForeignKey(
                db_column="page",
                db_constraint=False,
                db_index=False,
                on_delete=models.DO_NOTHING,
                related_name="+",
                to="recommender.page",
            ),
        ),
        migrations.AddField("experimenttotal", "converting_visits", models.BigIntegerField(db_default=0)),
        migrations.AddField(
            "daytotal", "project", models.CharField(blank=True, db_default="", max_length=253)
        ),
        migrations.AddField(
            "positiontotal", "project", models.CharField(blank=True, db_default="", max_length=253)
        ),
        migrations.AddField(
            "experimenttotal", "project", models.CharField(blank=True, db_default="", max_length=253)
        ),
        migrations.AlterUniqueTogether(name="daytotal", unique_together={("project", "day")}),
        migrations.AlterUniqueTogether(
            name="positiontotal", unique_together={("project", "day", "position", "reason")}
        ),
        migrations.CreateModel(
            name="ListTotal",
            fields=[
                ("id", create_id_field()),
                ("day", models.IntegerField()),
                ("label", models.CharField(max_length=200)),
                ("shown", models.BigIntegerField()),
                ("clicked", models.BigIntegerField()),
                ("project", models.CharField(blank=True, db_default="", max_length=253)),
            ],
            options={"default_permissions": (), "unique_together": {("project", "day", "label")}},
        ),
        migrations.CreateModel(
            name="ConversionTotal",
            fields=[
                ("id", create_id_field()),
                ("day", models.IntegerField()),
                ("name", models.CharField(max_length=200)),
                ("label", models.CharField(blank=True, max_length=200)),
                ("conversions", models.BigIntegerField()),
                ("value", models.FloatField()),
                ("currency", models.CharField(blank=True, db_default="", max_length=12)),
                ("project", models.CharField(blank=True, db_default="", max_length=253)),
            ],
            options={
                "default_permissions": (),
                "unique_together": {("project", "day", "name", "label", "currency")},
            },
        ),
        migrations.AlterUniqueTogether(
            name="experimenttotal", unique_together={("project", "day", "experiment", "held_out")}
        ),
        migrations.CreateModel(
            name="ExperimentValueTotal",
            fields=[
                ("id", create_id_field()),
                ("day", models.IntegerField()),
                ("experiment", models.CharField(max_length=60)),
                ("held_out", models.BooleanField()),
                ("bucket", models.IntegerField()),
                ("visits", models.BigIntegerField()),
                ("value", models.FloatField()),
                ("sum_of_squares", models.FloatField()),
                ("currency", models.CharField(blank=True, db_default="", max_length=12)),
                ("project", models.CharField(blank=True, db_default="", max_length=253)),
            ],
            options={
                "default_permissions": (),
                "unique_together": {("project", "day", "experiment", "held_out", "currency", "bucket")},
            },
        ),
        migrations.CreateModel(
            name="DailyHopCounts",
            fields=[
                ("day", models.IntegerField(primary_key=True, serialize=False)),
                ("count_by_peer", models.JSONField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="ImpressionCount",
            fields=[
                (
                    "page",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=models.CASCADE,
                        primary_key=True,
                        related_name="impressions",
                        serialize=False,
                        to="recommender.page",
                    ),
                ),
                ("count", models.BigIntegerField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddField("crawlstate", "public_routes", models.JSONField(default=list)),
    ]
