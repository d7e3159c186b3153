from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("habits", "0001_initial")]

    operations = [
        migrations.AlterField(
            "finding",
            "habit",
            models.TextField(
                choices=[
                    ("hasty_retries", "Retries 429s without backoff"),
                    ("fast_polling", "Polls faster than every 2 s"),
                    ("single_polling", "Polls jobs without batching"),
                    ("final_repeats", "Retries permanent errors"),
                ]
            ),
        ),
    ]
