from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("incidents", "0005_rename_fields"),
    ]

    operations = [
        migrations.AddField(
            model_name="incident",
            name="masked_periods",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="incident",
            name="token_ids",
            field=models.JSONField(default=list),
        ),
        migrations.AlterField(
            model_name="incident",
            name="close_reason",
            field=models.TextField(
                choices=[
                    ("stopped", "The failures stopped."),
                    (
                        "idle",
                        "The failures stopped, but so did the requests. The caller finished, gave up or no longer uses the gateway.",
                    ),
                    (
                        "unobserved",
                        "Closed because its end could not be observed. The failures may be ongoing.",
                    ),
                ],
                default="",
            ),
        ),
    ]
