import pytest
from cryptography.fernet import Fernet
from django.core.management import call_command
from django.db import connection

from dashboard.account.client import get_connected_api
from dashboard.core import secret_keys
from dashboard.core.fingerprints import load_fingerprint_function


@pytest.mark.postgresql
def test_rekey_preserves_login_and_fingerprints(connected, sandbox, settings):
    fingerprint = load_fingerprint_function()(b"a secret")
    new_key = secret_keys.ENCRYPTION_KEY_SOURCE.generate()

    settings.ENCRYPTION_KEYS = [new_key, *settings.ENCRYPTION_KEYS]
    call_command("rekey")
    settings.ENCRYPTION_KEYS = [new_key]

    assert load_fingerprint_function()(b"a secret") == fingerprint
    assert get_connected_api().get_profile().email == sandbox.email
    with connection.cursor() as cursor:
        cursor.execute("SELECT refresh_token FROM connection_connection")
        assert Fernet(new_key).decrypt(cursor.fetchone()[0])
