from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("alerts", "0002_reword_alert_kinds"),
    ]

    operations = [
        migrations.AddField(
            model_name="delivery",
            name="is_skipped",
            field=models.BooleanField(db_default=False),
        ),
    ]
