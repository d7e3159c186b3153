from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("storage", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="JobStatus",
            fields=[
                ("name", models.CharField(max_length=100, primary_key=True, serialize=False)),
                ("last_success_at", models.DateTimeField(null=True)),
                ("is_stalled", models.BooleanField()),
                ("reported_at", models.DateTimeField()),
            ],
        ),
    ]
