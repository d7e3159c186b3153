"""Authentication URLs. allauth's sign-up and email views are deliberately not routed."""

from allauth.account import views as account
from allauth.mfa.base import views as mfa
from allauth.mfa.recovery_codes import views as codes
from allauth.mfa.totp import views as totp
from django.urls import path
from django.views.decorators.http import require_POST
from django.views.generic import RedirectView

from dashboard.users import two_factor
from dashboard.users.sign_in_links import WELCOME_PATH, admin_exists
from dashboard.web.access import (
    allow_anonymous,
    require_recent_sign_in,
    require_sign_in,
    require_staff,
)
from dashboard.web.users import profile_views, single_sign_on, welcome
from dashboard.web.users.profile_views import require_two_factor_state

sign_in_view = account.LoginView.as_view(extra_context={"admin_exists": admin_exists})
enable_two_factor_view = require_two_factor_state(
    totp.ActivateTOTPView.as_view(extra_context={"required": two_factor.is_required}), enabled=False
)
disable_two_factor_view = require_two_factor_state(totp.deactivate_totp, enabled=True)
show_codes_view = require_two_factor_state(codes.view_recovery_codes, enabled=True)

urlpatterns = [
    path(WELCOME_PATH, welcome.redeem_link, name="welcome"),
    path("auth/login/", allow_anonymous(sign_in_view), name="account_login"),
    path("auth/logout/", allow_anonymous(require_POST(account.logout)), name="account_logout"),
    path("auth/code/", allow_anonymous(mfa.authenticate), name="mfa_authenticate"),
    path("auth/confirm/", profile_views.reauthenticate_user, name="confirm"),
    path("auth/sso/", single_sign_on.start_sign_in, name="sso"),
    path("auth/sso/confirm/", single_sign_on.start_reauthentication, name="sso_confirm"),
    path(
        "auth/sso/callback/",
        single_sign_on.handle_callback,
        {"provider_id": single_sign_on.PROVIDER_ID},
        name="openid_connect_callback",
    ),
    path(
        "auth/two-step/",
        require_staff(RedirectView.as_view(pattern_name="users:me")),
        name="mfa_index",
    ),
    path(
        "auth/two-step/on/",
        require_sign_in(require_recent_sign_in(enable_two_factor_view)),
        name="mfa_activate_totp",
    ),
    path(
        "auth/two-step/off/",
        require_staff(require_recent_sign_in(disable_two_factor_view)),
        name="mfa_deactivate_totp",
    ),
    path(
        "auth/two-step/codes/",
        require_staff(show_codes_view),
        name="mfa_view_recovery_codes",
    ),
    path(
        "auth/two-step/codes/new/",
        require_staff(require_recent_sign_in(codes.generate_recovery_codes)),
        name="mfa_generate_recovery_codes",
    ),
]
