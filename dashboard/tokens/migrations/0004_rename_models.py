from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("tokens", "0003_creation_related_name")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Creation", "TokenCreation"),
                migrations.AlterModelTable("TokenCreation", "tokens_creation"),
            ]
        ),
    ]
