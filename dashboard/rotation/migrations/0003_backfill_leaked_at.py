from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def backfill_leaked_at(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Set `Token.leaked_at` to the start of the token's first leak rotation."""
    database = schema_editor.connection.alias
    tokens = apps.get_model("tokens", "Token").objects.using(database)
    leaks = apps.get_model("rotation", "Rotation").objects.using(database).filter(is_leak=True)
    for token_id, started_at in leaks.order_by("started_at").values_list("old_id", "started_at"):
        tokens.filter(pk=token_id, leaked_at=None).update(leaked_at=started_at)


class Migration(migrations.Migration):
    dependencies = [
        ("rotation", "0002_coded_failures"),
        ("tokens", "0002_token_leaked_at"),
    ]

    operations = [migrations.RunPython(backfill_leaked_at, migrations.RunPython.noop)]
