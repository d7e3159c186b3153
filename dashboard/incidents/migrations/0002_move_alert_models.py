"""Removes the alert models from this app's state. The `alerts` app takes over their tables."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("incidents", "0001_initial")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.DeleteModel(name)
                for name in ("Delivery", "Alert", "Condition", "Destination")
            ]
        )
    ]
