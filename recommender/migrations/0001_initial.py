import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Blob",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(db_index=True, max_length=32)),
                ("data", models.BinaryField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Block",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("pattern", models.CharField(max_length=1000, unique=True, verbose_name="page or pattern")),
            ],
            options={
                "verbose_name": "block",
                "verbose_name_plural": "blocks",
            },
        ),
        migrations.CreateModel(
            name="Page",
            fields=[
                ("site", models.CharField(blank=True, db_default="", max_length=253)),
                ("path", models.CharField(max_length=1000)),
                ("found", models.BooleanField(db_default=False)),
                ("depth", models.SmallIntegerField(db_default=0)),
                ("checked", models.FloatField(db_default=0)),
                ("due", models.FloatField(blank=True, null=True)),
                (
                    "reason",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("excluded", "It matches EXCLUDE, or is in the admin."),
                            ("robots", "robots.txt disallows it."),
                            ("logout", "It logs the visitor out."),
                            ("gone", "It does not exist for a stranger."),
                            ("login", "It needs a login."),
                            ("password", "Its main content asks for a password."),
                            ("refused", "The site refuses the request."),
                            ("error", "It answers with an error."),
                            ("not_html", "It is not an HTML page."),
                            ("too_large", "It is too large, or does not end."),
                            ("noindex", "It is marked noindex."),
                            ("private", "Its Cache-Control header says private or no-store."),
                            ("moved", "It has moved to a page that cannot take its place."),
                            ("renamed", "It was renamed to a page that cannot take its place."),
                            ("redirect", "It redirects elsewhere."),
                        ],
                        db_default="",
                        max_length=200,
                    ),
                ),
                ("detail", models.CharField(blank=True, db_default="", max_length=100)),
                ("errors", models.SmallIntegerField(db_default=0)),
                ("id", models.AutoField(primary_key=True, serialize=False)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("public", "Public"),
                            ("trusted", "Trusted"),
                            ("allowed", "Allowed by an editor"),
                            ("unfound", "No public page links to it"),
                            ("queued", "Waiting for its check"),
                            ("hidden", "Hidden"),
                            ("merged", "Merged into another page"),
                        ],
                        db_default="unfound",
                        max_length=10,
                    ),
                ),
                ("merged_into", models.IntegerField(blank=True, null=True)),
                ("title", models.CharField(blank=True, db_default="", max_length=300)),
                ("description", models.CharField(blank=True, db_default="", max_length=500)),
                ("image", models.CharField(blank=True, db_default="", max_length=1000)),
                ("language", models.CharField(blank=True, db_default="", max_length=20)),
                ("navigation", models.BooleanField(db_default=False)),
                ("visits", models.IntegerField(db_default=0)),
                ("doubted", models.BooleanField(db_default=False)),
                (
                    "barred",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("excluded", "It matches EXCLUDE, or is in the admin."),
                            ("robots", "robots.txt disallows it."),
                            ("logout", "It logs the visitor out."),
                            ("gone", "It does not exist for a stranger."),
                            ("login", "It needs a login."),
                            ("password", "Its main content asks for a password."),
                            ("refused", "The site refuses the request."),
                            ("error", "It answers with an error."),
                            ("not_html", "It is not an HTML page."),
                            ("too_large", "It is too large, or does not end."),
                            ("noindex", "It is marked noindex."),
                            ("private", "Its Cache-Control header says private or no-store."),
                            ("moved", "It has moved to a page that cannot take its place."),
                            ("renamed", "It was renamed to a page that cannot take its place."),
                            ("redirect", "It redirects elsewhere."),
                        ],
                        db_default="",
                        max_length=10,
                    ),
                ),
                ("was_public", models.BooleanField(db_default=False)),
                ("points_to", models.IntegerField(blank=True, null=True)),
                ("added", models.FloatField(db_default=0)),
                ("lost", models.FloatField(db_default=0)),
                ("trusted", models.BooleanField(db_default=False)),
                ("title_due", models.FloatField(blank=True, null=True)),
                ("allowed", models.BooleanField(db_default=False)),
                ("withdrawn", models.BooleanField(db_default=False)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="DayTotal",
            fields=[
                ("day", models.IntegerField(primary_key=True, serialize=False)),
                ("bounces", models.BigIntegerField()),
                ("views", models.BigIntegerField()),
                ("listed", models.BigIntegerField()),
                ("ruled", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Duty",
            fields=[
                ("name", models.CharField(max_length=20, primary_key=True, serialize=False)),
                ("holder", models.CharField(blank=True, max_length=32)),
                ("expires", models.FloatField(default=0)),
                ("requested", models.FloatField(blank=True, null=True)),
                ("finished", models.FloatField(blank=True, null=True)),
                ("error", models.TextField(blank=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Fault",
            fields=[
                ("kind", models.CharField(max_length=20, primary_key=True, serialize=False)),
                ("count", models.BigIntegerField(default=0)),
                ("last", models.DateTimeField()),
                ("message", models.CharField(max_length=300)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Forgotten",
            fields=[
                ("pattern", models.CharField(max_length=300, primary_key=True, serialize=False)),
                ("count", models.BigIntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="GroupTotal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("day", models.IntegerField()),
                ("trial", models.CharField(max_length=60)),
                ("held_out", models.BooleanField()),
                ("visits", models.BigIntegerField()),
                ("pages", models.BigIntegerField()),
                ("squares", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Host",
            fields=[
                ("name", models.CharField(max_length=253, primary_key=True, serialize=False)),
                ("site", models.CharField(blank=True, max_length=253)),
                ("origin", models.CharField(max_length=300)),
                ("error", models.TextField(blank=True, db_default="")),
                ("checked", models.FloatField(db_default=0)),
                ("greeted", models.FloatField(db_default=0)),
                ("robots", models.TextField(blank=True, null=True)),
                ("robots_failed", models.BooleanField(db_default=False)),
                ("policy", models.JSONField(default=dict)),
                ("unsettled", models.BooleanField(db_default=False)),
                ("healthy", models.BooleanField(db_default=False)),
                ("clock", models.FloatField(db_default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("stage", models.CharField(max_length=20)),
                ("number", models.IntegerField()),
                ("expires", models.FloatField(default=0)),
                ("attempts", models.IntegerField(default=0)),
                ("result", models.JSONField(blank=True, null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Listing",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("page", models.IntegerField()),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("blend", "Blend"),
                            ("rules", "Rules"),
                            ("trail", "Trail"),
                            ("direct", "Direct"),
                            ("steps", "Steps"),
                        ],
                        max_length=8,
                    ),
                ),
                ("since", models.BigIntegerField()),
                ("digest", models.BigIntegerField(db_default=0)),
                ("data", models.BinaryField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="LiveVisit",
            fields=[
                ("key", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("log", models.TextField()),
                ("entries", models.IntegerField()),
                ("seen", models.FloatField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="PageTotal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("week", models.IntegerField()),
                ("page", models.IntegerField()),
                ("shown", models.BigIntegerField()),
                ("clicked", models.BigIntegerField()),
                ("offered", models.BigIntegerField()),
                ("chosen", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Pin",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("pattern", models.CharField(max_length=1000, verbose_name="on page or section")),
                ("target", models.CharField(max_length=1000, verbose_name="link to")),
                ("starts", models.DateTimeField(blank=True, null=True, verbose_name="from")),
                ("ends", models.DateTimeField(blank=True, null=True, verbose_name="until")),
            ],
            options={
                "verbose_name": "pin",
                "verbose_name_plural": "pins",
            },
        ),
        migrations.CreateModel(
            name="Receipt",
            fields=[
                ("batch", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("stored", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Relay",
            fields=[
                ("site", models.CharField(blank=True, db_default="", max_length=253)),
                ("path", models.CharField(max_length=1000)),
                ("found", models.BooleanField(db_default=False)),
                ("depth", models.SmallIntegerField(db_default=0)),
                ("checked", models.FloatField(db_default=0)),
                ("due", models.FloatField(blank=True, null=True)),
                (
                    "reason",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("excluded", "It matches EXCLUDE, or is in the admin."),
                            ("robots", "robots.txt disallows it."),
                            ("logout", "It logs the visitor out."),
                            ("gone", "It does not exist for a stranger."),
                            ("login", "It needs a login."),
                            ("password", "Its main content asks for a password."),
                            ("refused", "The site refuses the request."),
                            ("error", "It answers with an error."),
                            ("not_html", "It is not an HTML page."),
                            ("too_large", "It is too large, or does not end."),
                            ("noindex", "It is marked noindex."),
                            ("private", "Its Cache-Control header says private or no-store."),
                            ("moved", "It has moved to a page that cannot take its place."),
                            ("renamed", "It was renamed to a page that cannot take its place."),
                            ("redirect", "It redirects elsewhere."),
                        ],
                        db_default="",
                        max_length=200,
                    ),
                ),
                ("detail", models.CharField(blank=True, db_default="", max_length=100)),
                ("errors", models.SmallIntegerField(db_default=0)),
                ("id", models.AutoField(primary_key=True, serialize=False)),
                ("listing", models.CharField(blank=True, max_length=1000)),
                ("links", models.BinaryField(default=b"")),
                ("relays", models.BinaryField(default=b"")),
                ("digest", models.BigIntegerField(db_default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("started", models.DateTimeField()),
                ("finished", models.DateTimeField(blank=True, null=True)),
                ("stage", models.CharField(blank=True, max_length=40)),
                ("progress", models.FloatField(default=0)),
                ("counts", models.JSONField(default=dict)),
                ("timings", models.JSONField(default=dict)),
                ("fit", models.JSONField(default=dict)),
                ("notice", models.TextField(blank=True)),
                ("error", models.TextField(blank=True)),
                ("inputs", models.CharField(blank=True, db_default="", max_length=32)),
                ("swept", models.BooleanField(db_default=False)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="SiteRun",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("site", models.CharField(blank=True, max_length=253)),
                ("max_transitive", models.IntegerField()),
                ("fit", models.JSONField()),
                ("days", models.JSONField()),
                ("unlinked", models.JSONField()),
                ("memory", models.JSONField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="SlotTotal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("day", models.IntegerField()),
                ("position", models.IntegerField()),
                ("reason", models.CharField(max_length=20)),
                ("shown", models.BigIntegerField()),
                ("clicked", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="State",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("generation", models.BigIntegerField(default=0)),
                ("version", models.BigIntegerField(default=0)),
                ("enabled", models.BooleanField(default=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Trail",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("generation", models.BigIntegerField()),
                ("site", models.CharField(blank=True, max_length=253)),
                ("pages", models.TextField()),
                ("links", models.IntegerField()),
                ("confidence", models.FloatField()),
                ("support", models.FloatField()),
                ("travelled", models.FloatField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="UntimedFile",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("started", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Visit",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("site", models.CharField(blank=True, db_default="", max_length=253)),
                ("day", models.IntegerField()),
                ("started", models.BigIntegerField()),
                ("pages", models.BinaryField()),
                ("seconds", models.BinaryField()),
                ("guided", models.BinaryField()),
                ("live", models.BooleanField()),
                ("mark", models.SmallIntegerField(blank=True, null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Content",
            fields=[
                (
                    "page",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="recommender.page",
                    ),
                ),
                ("title", models.CharField(blank=True, db_default="", max_length=300)),
                ("heading", models.CharField(blank=True, db_default="", max_length=300)),
                ("text", models.TextField(blank=True)),
                ("links", models.BinaryField()),
                ("menu_links", models.BinaryField(default=b"")),
                ("main_links", models.BinaryField()),
                ("relays", models.BinaryField(default=b"")),
                ("digest", models.BigIntegerField(db_default=0)),
                ("text_digest", models.BigIntegerField(db_default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="page",
            index=models.Index(fields=["site", "-visits", "id"], name="recommender_page_popular"),
        ),
        migrations.AddIndex(
            model_name="page",
            index=models.Index(
                condition=models.Q(("due__isnull", False)), fields=["due"], name="recommender_page_due"
            ),
        ),
        migrations.AddIndex(
            model_name="page",
            index=models.Index(
                condition=models.Q(("title_due__isnull", False)),
                fields=["title_due"],
                name="recommender_page_title_due",
            ),
        ),
        migrations.AddIndex(
            model_name="page",
            index=models.Index(
                condition=models.Q(("doubted", True)), fields=["id"], name="recommender_page_doubted"
            ),
        ),
        migrations.AddConstraint(
            model_name="page",
            constraint=models.UniqueConstraint(fields=("site", "path"), name="recommender_page_identity"),
        ),
        migrations.AlterUniqueTogether(
            name="grouptotal",
            unique_together={("day", "trial", "held_out")},
        ),
        migrations.AddIndex(
            model_name="listing",
            index=models.Index(fields=["page"], name="recommender_listing_page"),
        ),
        migrations.AddIndex(
            model_name="listing",
            index=models.Index(
                condition=models.Q(("digest", 0)), fields=["since"], name="recommender_listing_empty"
            ),
        ),
        migrations.AlterUniqueTogether(
            name="pagetotal",
            unique_together={("week", "page")},
        ),
        migrations.AddIndex(
            model_name="relay",
            index=models.Index(fields=["site", "listing"], name="recommender_relay_listing"),
        ),
        migrations.AddConstraint(
            model_name="relay",
            constraint=models.UniqueConstraint(fields=("site", "path"), name="recommender_relay_identity"),
        ),
        migrations.AddField(
            model_name="job",
            name="run",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="jobs", to="recommender.run"
            ),
        ),
        migrations.AddField(
            model_name="siterun",
            name="run",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="sites", to="recommender.run"
            ),
        ),
        migrations.AlterUniqueTogether(
            name="slottotal",
            unique_together={("day", "position", "reason")},
        ),
        migrations.CreateModel(
            name="Dashboard",
            fields=[],
            options={
                "verbose_name": "dashboard",
                "verbose_name_plural": "dashboard",
                "proxy": True,
                "default_permissions": ("view", "change"),
                "indexes": [],
                "constraints": [],
            },
            bases=("recommender.state",),
        ),
        migrations.AddIndex(
            model_name="visit",
            index=models.Index(fields=["day", "id"], name="recommender_visit_day"),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(
                fields=("run", "stage", "number"), name="recommender_job_once"
            ),
        ),
    ]
