import pytest
from django.core.management import call_command

pytestmark = pytest.mark.postgresql


def test_serve_rejects_newer_schema(install):
    install.execute_sql(
        "INSERT INTO django_migrations (app, name, applied) "
        "VALUES ('tokens', '9999_from_the_future', '2099-01-01')"
    )

    assert "made by a newer Tokendeck" in install.run_failing_command("serve")


def test_only_serve_upgrades_older_schema(install):
    install.run_command("migrate", "invites", "zero")

    assert "`tokendeck serve` upgrades it" in install.run_failing_command("rekey")
    install.start_server("--only", "gateway")
    assert install.count_rows("invites_organization") == 0


def test_models_have_no_missing_migrations(database):
    call_command("makemigrations", check=True, dry_run=True)
