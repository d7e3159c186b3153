from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("tokens", "0004_rename_models")]

    operations = [migrations.RenameField("token", "expected", "pending_change")]
