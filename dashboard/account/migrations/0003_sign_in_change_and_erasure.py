from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("connection", "0002_reword_connection_states"),
    ]

    operations = [
        migrations.AddField(
            model_name="connection",
            name="erasure_started_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="connection",
            name="overridden_supabase_url",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AlterField(
            model_name="connection",
            name="state",
            field=models.CharField(
                choices=[
                    ("ok", "Connected"),
                    ("unreachable", "Unreachable"),
                    ("needs_reconnect", "Reconnect required"),
                    ("sign_in_changed", "Sign-in service changed"),
                    ("none", "Not connected"),
                ],
                default="none",
                max_length=20,
            ),
        ),
    ]
