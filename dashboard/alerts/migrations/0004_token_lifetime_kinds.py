from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("alerts", "0003_delivery_is_skipped"),
    ]

    operations = [
        migrations.AlterField(
            model_name="alert",
            name="kind",
            field=models.TextField(
                choices=[
                    ("opened", "Incident opened"),
                    ("closed", "Incident closed"),
                    ("near_limit", "Token near its limit"),
                    ("invites_low", "Invites low"),
                    ("silent", "Source not reporting"),
                    ("reconnect", "Reconnect required"),
                    ("still_accepted", "Revoked token still accepted"),
                    ("token_expiring", "Token expires soon"),
                    ("token_expired", "Token expired"),
                    ("token_old", "Token past its maximum age"),
                ]
            ),
        ),
        migrations.AlterField(
            model_name="alertcondition",
            name="kind",
            field=models.TextField(
                choices=[
                    ("opened", "Incident opened"),
                    ("closed", "Incident closed"),
                    ("near_limit", "Token near its limit"),
                    ("invites_low", "Invites low"),
                    ("silent", "Source not reporting"),
                    ("reconnect", "Reconnect required"),
                    ("still_accepted", "Revoked token still accepted"),
                    ("token_expiring", "Token expires soon"),
                    ("token_expired", "Token expired"),
                    ("token_old", "Token past its maximum age"),
                ]
            ),
        ),
    ]
