from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("people", "0002_rename_fields")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Link", "SignInLink"),
                migrations.AlterModelTable("SignInLink", "people_link"),
                migrations.RenameModel("Policy", "SignInPolicy"),
                migrations.AlterModelTable("SignInPolicy", "people_policy"),
            ]
        ),
    ]
