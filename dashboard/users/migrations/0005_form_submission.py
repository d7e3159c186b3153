import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("people", "0004_rename_sign_in_link_fields"),
    ]

    operations = [
        migrations.CreateModel(
            name="FormSubmission",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("key_hash", models.CharField(db_index=True, max_length=64)),
                ("response", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("completed_at", models.DateTimeField(null=True)),
            ],
        ),
    ]
