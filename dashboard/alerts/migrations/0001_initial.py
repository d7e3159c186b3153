"""Takes over the alert tables that the `incidents` app created. Changes state only."""

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import dashboard.core.encryption


class Migration(migrations.Migration):
    dependencies = [("incidents", "0002_move_alert_models")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name="Alert",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True,
                                primary_key=True,
                                serialize=False,
                                verbose_name="ID",
                            ),
                        ),
                        (
                            "at",
                            models.DateTimeField(db_index=True, default=django.utils.timezone.now),
                        ),
                        ("topic", models.TextField()),
                        (
                            "kind",
                            models.TextField(
                                choices=[
                                    ("opened", "An incident opened"),
                                    ("closed", "An incident closed"),
                                    ("near_limit", "A token is near its limit"),
                                    ("invites_low", "Invites are low"),
                                    ("silent", "A source went silent"),
                                    ("reconnect", "The login needs reconnecting"),
                                    ("still_accepted", "A retired token is still accepted"),
                                ]
                            ),
                        ),
                        (
                            "severity",
                            models.TextField(
                                choices=[
                                    ("info", "Info"),
                                    ("success", "Success"),
                                    ("warning", "Warning"),
                                    ("failure", "Failure"),
                                ],
                                db_column="tone",
                            ),
                        ),
                        ("title", models.TextField()),
                        ("body", models.TextField()),
                        ("path", models.TextField()),
                    ],
                    options={
                        "db_table": "incidents_alert",
                    },
                ),
                migrations.CreateModel(
                    name="AlertCondition",
                    fields=[
                        ("topic", models.TextField(primary_key=True, serialize=False)),
                        (
                            "kind",
                            models.TextField(
                                choices=[
                                    ("opened", "An incident opened"),
                                    ("closed", "An incident closed"),
                                    ("near_limit", "A token is near its limit"),
                                    ("invites_low", "Invites are low"),
                                    ("silent", "A source went silent"),
                                    ("reconnect", "The login needs reconnecting"),
                                    ("still_accepted", "A retired token is still accepted"),
                                ]
                            ),
                        ),
                        ("title", models.TextField()),
                        ("first_seen_at", models.DateTimeField()),
                        ("seen_at", models.DateTimeField()),
                        ("is_alerted", models.BooleanField(default=False)),
                    ],
                    options={
                        "db_table": "incidents_condition",
                    },
                ),
                migrations.CreateModel(
                    name="Destination",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True,
                                primary_key=True,
                                serialize=False,
                                verbose_name="ID",
                            ),
                        ),
                        ("name", models.TextField()),
                        ("service", models.TextField()),
                        ("address", dashboard.core.encryption.EncryptedTextField()),
                    ],
                    options={
                        "db_table": "incidents_destination",
                        "ordering": ["pk"],
                    },
                ),
                migrations.CreateModel(
                    name="Delivery",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True,
                                primary_key=True,
                                serialize=False,
                                verbose_name="ID",
                            ),
                        ),
                        ("attempts", models.PositiveIntegerField(default=0)),
                        ("due_at", models.DateTimeField(db_index=True, null=True)),
                        ("sent_at", models.DateTimeField(null=True)),
                        ("failed_at", models.DateTimeField(null=True)),
                        ("failed_status", models.PositiveSmallIntegerField(null=True)),
                        (
                            "alert",
                            models.ForeignKey(
                                on_delete=django.db.models.deletion.CASCADE,
                                related_name="deliveries",
                                to="alerts.alert",
                            ),
                        ),
                        (
                            "destination",
                            models.ForeignKey(
                                on_delete=django.db.models.deletion.CASCADE,
                                related_name="deliveries",
                                to="alerts.destination",
                            ),
                        ),
                    ],
                    options={
                        "db_table": "incidents_delivery",
                        "ordering": ["pk"],
                    },
                ),
            ]
        )
    ]
