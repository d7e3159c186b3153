from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("incidents", "0004_rename_threshold_fields")]

    operations = [
        migrations.RenameField("Incident", "ending", "close_reason"),
    ]
