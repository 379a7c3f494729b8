from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("recommender", "0005_schedule_recrawl")]

    operations = [
        migrations.AddIndex(
            "page",
            models.Index(
                condition=models.Q(merged_into__isnull=False),
                fields=["merged_into"],
                name="recommender_page_merged",
            ),
        )
    ]
