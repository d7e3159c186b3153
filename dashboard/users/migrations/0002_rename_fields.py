from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("people", "0001_initial")]

    # The columns keep their names, so the schema does not change.
    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameField(model_name="link", old_name="person", new_name="user"),
                migrations.AlterField(
                    model_name="link",
                    name="user",
                    field=models.OneToOneField(
                        db_column="person_id",
                        null=True,
                        on_delete=models.CASCADE,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                migrations.RenameField(
                    model_name="policy",
                    old_name="two_step_required",
                    new_name="two_factor_required",
                ),
                migrations.AlterField(
                    model_name="policy",
                    name="two_factor_required",
                    field=models.BooleanField(db_column="two_step_required", default=False),
                ),
            ]
        )
    ]
