from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("rotation", "0004_truncate_reasons")]

    operations = [
        migrations.RenameField("Rotation", "undo_asked", "undo_requested"),
        migrations.RenameField("Rotation", "shown_to", "recipient_kind"),
    ]
