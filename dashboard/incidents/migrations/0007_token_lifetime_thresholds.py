from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("incidents", "0006_affected_tokens_and_masking"),
    ]

    operations = [
        migrations.AddField(
            model_name="thresholds",
            name="expiry_warning_days",
            field=models.PositiveIntegerField(default=7),
        ),
        migrations.AddField(
            model_name="thresholds",
            name="max_token_age_days",
            field=models.PositiveIntegerField(default=90),
        ),
    ]
