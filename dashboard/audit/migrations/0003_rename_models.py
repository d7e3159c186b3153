from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("audit", "0002_coded_failures")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Entry", "AuditEntry"),
                migrations.AlterModelTable("AuditEntry", "audit_entry"),
            ]
        ),
    ]
