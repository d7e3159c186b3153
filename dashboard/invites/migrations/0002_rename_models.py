from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("invites", "0001_initial")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Membership", "OrganizationSupport"),
                migrations.AlterModelTable("OrganizationSupport", "invites_membership"),
            ]
        ),
        migrations.RenameField("Organization", "refusal_code", "error_code"),
    ]
