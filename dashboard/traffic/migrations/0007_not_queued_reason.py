from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("traffic", "0006_run_results"),
    ]

    operations = [
        migrations.AddField(
            model_name="requestlog",
            name="not_queued_reason",
            field=models.TextField(default=""),
        ),
    ]
