from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tuning", "0005_replay_unobserved_traffic")]

    operations = [
        migrations.CreateModel(
            "ReplayedLimit",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("limit", models.IntegerField()),
                (
                    "token",
                    models.ForeignKey(
                        "tokens.token", models.CASCADE, related_name="replayed_limits"
                    ),
                ),
            ],
            options={"ordering": ["pk"]},
        )
    ]
