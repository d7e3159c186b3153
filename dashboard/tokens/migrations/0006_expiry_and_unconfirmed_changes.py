import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import dashboard.core.fields


class Migration(migrations.Migration):
    dependencies = [
        ("tokens", "0005_rename_pending_change"),
    ]

    operations = [
        migrations.AddField(
            model_name="token",
            name="expires_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="token",
            name="expiry_failed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="token",
            name="expiry_failure",
            field=dashboard.core.fields.ErrorField(default=None),
        ),
        migrations.CreateModel(
            name="UnconfirmedChange",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("field", models.CharField(max_length=32)),
                ("old", models.JSONField()),
                ("new", models.JSONField()),
                ("actor_kind", models.CharField(max_length=10)),
                ("actor_name", models.CharField(max_length=254)),
                ("reason", models.TextField()),
                ("failure", dashboard.core.fields.ErrorField()),
                ("sent_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "token",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="unconfirmed_changes",
                        to="tokens.token",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
    ]
