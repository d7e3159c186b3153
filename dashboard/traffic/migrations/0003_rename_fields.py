from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("traffic", "0002_rename_models")]

    operations = [
        migrations.RenameField("TokenActivity", "refused_at", "rate_limited_at"),
        migrations.RenameField("TokenActivity", "refused_limit", "enforced_limit"),
        migrations.RenameField("StoredAttempt", "answered_at", "responded_at"),
        migrations.RenameField("StoredAttempt", "refused", "rate_limited"),
        migrations.RenameField("StoredWindow", "refused_at", "rate_limited_at"),
        migrations.RenameField("UsageRollup", "refused", "rate_limited"),
        migrations.RenameField("UsageRollup", "spared", "queued"),
        migrations.RenameField("CallerRollup", "refused", "rate_limited"),
        migrations.RenameField("RouteRollup", "refused", "rate_limited"),
    ]
