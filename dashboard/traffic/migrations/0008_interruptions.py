from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("traffic", "0007_not_queued_reason")]

    operations = [
        migrations.AddField(
            "GatewayInstance", "skipped_seconds", models.FloatField(default=0, db_default=0)
        )
    ]
