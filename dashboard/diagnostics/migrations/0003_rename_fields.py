from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("habits", "0002_reword_finding_kinds")]

    operations = [
        migrations.RenameField("Finding", "habit", "kind"),
        migrations.RenameField("Finding", "began_at", "started_at"),
    ]
