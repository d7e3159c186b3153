from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("people", "0003_rename_models")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameField("signinlink", "digest", "secret_hash"),
                migrations.AlterField(
                    "signinlink",
                    "secret_hash",
                    models.CharField(db_column="digest", max_length=64, unique=True),
                ),
                migrations.RenameField("signinlink", "made_by", "created_by"),
                migrations.AlterField(
                    "signinlink",
                    "created_by",
                    models.CharField(blank=True, db_column="made_by", max_length=254),
                ),
            ],
        ),
    ]
