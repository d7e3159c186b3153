from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("rotation", "0005_rename_fields")]

    operations = [
        migrations.AddField("Rotation", "was_disabled", models.BooleanField(default=False)),
    ]
