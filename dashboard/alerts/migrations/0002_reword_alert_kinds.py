from django.db import migrations, models

ALERT_KINDS = [
    ("opened", "Incident opened"),
    ("closed", "Incident closed"),
    ("near_limit", "Token near its limit"),
    ("invites_low", "Invites low"),
    ("silent", "Source not reporting"),
    ("reconnect", "Reconnect required"),
    ("still_accepted", "Revoked token still accepted"),
]


class Migration(migrations.Migration):
    dependencies = [("alerts", "0001_initial")]

    operations = [
        migrations.AlterField(model_name, "kind", models.TextField(choices=ALERT_KINDS))
        for model_name in ("alert", "alertcondition")
    ]
