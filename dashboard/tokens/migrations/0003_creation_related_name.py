from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tokens", "0002_token_leaked_at")]

    operations = [
        migrations.AlterField(
            model_name="creation",
            name="token",
            field=models.OneToOneField(
                null=True, on_delete=models.CASCADE, related_name="creation", to="tokens.token"
            ),
        ),
    ]
