"""Renames threshold fields and rewords choice labels. The schema does not change."""

from django.db import migrations, models

# The column name, the new field name and the default.
RENAMED_FIELDS = [
    ("refusals", "min_failures", 10),
    ("lasting_minutes", "min_duration_minutes", 1),
    ("quiet_minutes", "idle_timeout_minutes", 5),
    ("silent_minutes", "source_timeout_minutes", 2),
]
CLOSE_REASONS = [
    ("stopped", "The failures stopped."),
    (
        "idle",
        "The failures stopped, but so did the requests. "
        "The caller finished, gave up or no longer uses the gateway.",
    ),
    ("unobserved", "Closed because no gateway was reporting. The failures may be ongoing."),
]


class Migration(migrations.Migration):
    dependencies = [("incidents", "0003_rename_models")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                *(
                    migrations.RenameField("thresholds", column, name)
                    for column, name, _ in RENAMED_FIELDS
                ),
                *(
                    migrations.AlterField(
                        "thresholds",
                        name,
                        models.PositiveIntegerField(default=default, db_column=column),
                    )
                    for column, name, default in RENAMED_FIELDS
                ),
                migrations.AlterField(
                    "incident", "ending", models.TextField(choices=CLOSE_REASONS, default="")
                ),
            ]
        ),
    ]
