from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tuning", "0004_rename_models")]

    operations = [
        migrations.AddField(
            "demandreplay", "has_unobserved_traffic", models.BooleanField(default=False)
        )
    ]
