"""Back after a completed change reloads the form's page, which must not show an error."""

import pytest

from tests.web.users.authenticator import enable_two_factor


def test_back_after_removing_user_redirects_to_list(client_as_admin, support):
    path = f"/people/{support.pk}/remove/"
    client_as_admin.post(path)

    assert client_as_admin.get(path)["Location"] == "/people/"


def test_back_after_enabling_two_factor_redirects_to_profile(client_as_admin):
    enable_two_factor(client_as_admin)

    assert client_as_admin.get("/auth/two-step/on/")["Location"] == "/people/me/"


@pytest.mark.parametrize("path", ["/auth/two-step/off/", "/auth/two-step/codes/"])
def test_back_after_disabling_two_factor_redirects_to_profile(client_as_admin, path):
    enable_two_factor(client_as_admin)
    client_as_admin.post("/auth/two-step/off/")

    assert client_as_admin.get(path)["Location"] == "/people/me/"


def test_back_after_connecting_shows_connection_without_error(client_as_admin, sandbox):
    page = client_as_admin.post("/connection/address/", {"address": sandbox.url}, follow=True)
    form = {"draft": page.context["draft"].id, "email": sandbox.email, "password": sandbox.password}
    response = client_as_admin.post("/connection/sign-in/", form, follow=True)
    assert "Connected to Nodaro" in response.text

    response = client_as_admin.get("/connection/sign-in/", follow=True)

    assert response.redirect_chain == [("/connection/", 302)]
    assert "has expired" not in response.text
