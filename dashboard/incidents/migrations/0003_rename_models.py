from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("incidents", "0002_move_alert_models")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Rules", "Thresholds"),
                migrations.AlterModelTable("Thresholds", "incidents_rules"),
            ]
        ),
    ]
