from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("tuning", "0003_rename_replay_fields")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Replay", "DemandReplay"),
                migrations.AlterModelTable("DemandReplay", "tuning_replay"),
            ]
        ),
        migrations.RenameField("Smoothing", "longest_wait", "max_queue_seconds"),
        migrations.RenameField("TemporaryRaise", "after_change", "previous_limit_change_id"),
    ]
