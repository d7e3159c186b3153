from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("connection", "0001_initial")]

    operations = [
        migrations.AlterField(
            model_name="connection",
            name="state",
            field=models.CharField(
                choices=[
                    ("ok", "Connected"),
                    ("unreachable", "Unreachable"),
                    ("needs_reconnect", "Reconnect required"),
                    ("none", "Not connected"),
                ],
                default="none",
                max_length=20,
            ),
        ),
    ]
