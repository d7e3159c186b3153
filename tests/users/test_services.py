from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from threading import Barrier

import pytest
from django.contrib.sessions.models import Session
from django.db import connection
from django.utils import timezone, translation

from dashboard.audit.models import AuditEntry
from dashboard.core.errors import TokendeckError
from dashboard.users import errors, services
from dashboard.users.jobs import delete_expired_sessions_and_links
from dashboard.users.models import Role, SignInLink, User
from dashboard.users.queries import list_users
from dashboard.users.sign_in_links import create_first_admin_link
from tests.fixtures.users import PASSWORD, create_test_user, sign_in

pytestmark = pytest.mark.postgresql


def count_concurrent_successes(calls):
    barrier = Barrier(len(calls))

    def try_call(call):
        connection.ensure_connection()
        barrier.wait()
        try:
            call()
        except TokendeckError:
            return False
        finally:
            connection.close()
        return True

    with ThreadPoolExecutor(len(calls)) as pool:
        return sum(pool.map(try_call, calls))


def test_concurrent_admin_removals_leave_one_admin(actor, admin):
    other_admins = [create_test_user("admin", f"admin{index}@example.com") for index in range(5)]
    calls = [partial(services.delete_user, actor=actor, user=user) for user in other_admins]
    calls.append(partial(services.change_role, actor=actor, user=admin, role=Role.SUPPORT))

    assert count_concurrent_successes(calls) == 5
    assert User.objects.filter(role=Role.ADMIN).count() == 1


def test_concurrent_first_admin_links_create_one_admin(database):
    calls = [
        partial(
            services.redeem_sign_in_link,
            secret=create_first_admin_link().split("#")[1],
            email=f"admin{index}@example.com",
            password=PASSWORD,
        )
        for index in range(4)
    ]

    assert count_concurrent_successes(calls) == User.objects.count() == 1


def test_cleanup_job_deletes_expired_links_and_sessions(
    client, actor, admin, support, time_machine
):
    sign_in(client, admin.email)
    services.create_sign_in_link(actor=actor, user=support)
    delete_expired_sessions_and_links()
    assert SignInLink.objects.count() == Session.objects.count() == 1

    time_machine.move_to(timezone.now() + timedelta(days=15))
    delete_expired_sessions_and_links()

    assert SignInLink.objects.count() == Session.objects.count() == 0


def test_change_password_rejects_user_without_password(actor):
    user = services.create_user(actor=actor, email="sso@example.com", role=Role.SUPPORT)

    with pytest.raises(errors.PasswordNotSetError):
        services.change_password(user=user, password=PASSWORD)

    user.refresh_from_db()
    assert not user.has_usable_password()


def test_services_reject_unknown_role(actor, support):
    with pytest.raises(errors.InvalidRoleError):
        services.create_user(actor=actor, email="new@example.com", role="owner")
    with pytest.raises(errors.InvalidRoleError) as raised:
        services.change_role(actor=actor, user=support, role="owner")

    assert raised.value.role == "owner"
    assert sorted(User.objects.values_list("role", flat=True)) == ["admin", "support"]
    assert not AuditEntry.objects.exists()


@pytest.mark.parametrize(
    ("password", "validator_name"),
    [
        ("short", "MinimumLengthValidator"),
        ("password1234", "CommonPasswordValidator"),
        ("80417395268140", "NumericPasswordValidator"),
    ],
)
def test_weak_password_error_is_translated_when_displayed(support, password, validator_name):
    with translation.override("en"), pytest.raises(errors.WeakPasswordError) as raised:
        services.change_password(user=support, password=password)

    assert raised.value.validator_name == validator_name
    with translation.override("ko"):
        assert "비밀번호" in str(raised.value)


def test_list_users_flags_only_unexpired_links(actor, admin, support, time_machine):
    services.create_sign_in_link(actor=actor, user=support)
    assert [user for user in list_users() if user.has_unused_link] == [support]

    time_machine.move_to(timezone.now() + timedelta(days=4))

    assert [user for user in list_users() if user.has_unused_link] == []
