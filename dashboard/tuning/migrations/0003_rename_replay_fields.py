from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("tuning", "0002_coded_failures")]

    operations = [
        migrations.RenameField("replay", "made_at", "computed_at"),
        migrations.RenameField("replay", "refusals", "rate_limited_counts"),
        migrations.RenameField("replay", "waits", "queue_seconds"),
        migrations.RenameField("replay", "refused_limit", "enforced_limit"),
    ]
