import pytest
from django.contrib.auth import get_user

from dashboard.demo import settings as demo_settings
from dashboard.demo.users import build_sign_in_path, create_demo_user
from dashboard.users.models import Role, User
from tests.fixtures.users import create_signed_in_client

pytestmark = [pytest.mark.urls("dashboard.demo.urls"), pytest.mark.usefixtures("database")]


@pytest.mark.parametrize("role", Role)
def test_sign_in_link_authenticates_user_with_role(client, role):
    response = client.get(build_sign_in_path(create_demo_user(role)))

    assert response.url == "/"
    assert get_user(client).role == role


def test_sign_in_link_rejects_modified_user_id(client):
    admin, support = create_demo_user(Role.ADMIN), create_demo_user(Role.SUPPORT)

    response = client.get(build_sign_in_path(support).replace(f"/{support.pk}.", f"/{admin.pk}."))

    assert response.status_code == 404
    assert get_user(client).is_anonymous


def test_sign_in_link_is_absent_outside_demo(client, settings):
    path = build_sign_in_path(create_demo_user(Role.ADMIN))
    settings.ROOT_URLCONF = "dashboard.urls"

    assert client.get(path).status_code == 404
    assert get_user(client).is_anonymous


def test_only_demo_settings_skip_reauthentication(settings):
    admin = create_demo_user(Role.ADMIN)
    form = {"email": "new@example.com", "role": "support"}
    assert create_signed_in_client(admin, recent=False).post("/people/", form).status_code == 403

    settings.MIDDLEWARE = demo_settings.MIDDLEWARE

    assert create_signed_in_client(admin, recent=False).post("/people/", form).status_code == 302
    assert User.objects.filter(**form).exists()


def test_only_demo_settings_label_pages_as_sample_data(settings, client_as_support):
    assert "Sample data" not in client_as_support.get("/").text

    settings.TEMPLATES = demo_settings.TEMPLATES

    assert "Sample data" in client_as_support.get("/").text
