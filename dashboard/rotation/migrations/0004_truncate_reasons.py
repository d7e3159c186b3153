from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.models.functions import Left

MAX_REASON_LENGTH = 500


def truncate_reasons(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Truncate reasons to the length that token services accept. The audit log is unchanged."""
    rotations = apps.get_model("rotation", "Rotation").objects.using(schema_editor.connection.alias)
    rotations.update(reason=Left("reason", MAX_REASON_LENGTH))


class Migration(migrations.Migration):
    dependencies = [("rotation", "0003_backfill_leaked_at")]

    operations = [migrations.RunPython(truncate_reasons, migrations.RunPython.noop)]
