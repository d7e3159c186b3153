from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("invites", "0002_rename_models")]

    operations = [
        migrations.RenameField("Organization", "fully_read_at", "attempted_at"),
        migrations.AddField("Organization", "call_count", models.IntegerField(default=0)),
    ]
