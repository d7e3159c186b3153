"""Django's settings. What an operator can change is listed in docs/configuration.md."""

from pathlib import Path
from urllib.parse import urlsplit

from django.http.request import split_domain_port
from django.utils.csp import CSP

from dashboard.core import config, network, secret_keys, sqlite_file

_PACKAGE_DIRECTORY = Path(__file__).parent
# A wheel carries templates/ and static/ inside the package; a checkout keeps them at the top.
_ASSETS_DIRECTORY = (
    _PACKAGE_DIRECTORY / "_assets"
    if (_PACKAGE_DIRECTORY / "_assets").is_dir()
    else _PACKAGE_DIRECTORY.parent
)
_YEAR_SECONDS = 365 * 24 * 3600
_VALIDATORS = "django.contrib.auth.password_validation"

# Tokendeck

DATA_DIR = config.get_data_directory()
_PUBLIC_ORIGIN, _PATH_PREFIX = config.get_public_url("TOKENDECK_PUBLIC_URL")
PUBLIC_URL = _PUBLIC_ORIGIN + _PATH_PREFIX
GATEWAY_URL = config.get_origin("TOKENDECK_GATEWAY_URL")
ENVIRONMENT_LABEL = config.get_string("TOKENDECK_ENVIRONMENT_LABEL")
TRUSTED_PROXIES = config.get_networks("TOKENDECK_TRUSTED_PROXIES")
RUN_HISTORY = config.get_boolean("TOKENDECK_RUN_HISTORY", default=True)
METRICS_KEY = config.get_string("TOKENDECK_METRICS_KEY")
KEEP_SUCCESSES_DAYS = config.get_integer(
    "TOKENDECK_KEEP_SUCCESSES_DAYS", default=7, max_value=36_500
)
KEEP_FAILURES_DAYS = config.get_integer(
    "TOKENDECK_KEEP_FAILURES_DAYS", default=90, max_value=36_500
)
KEEP_ROLLUPS_DAYS = config.get_integer("TOKENDECK_KEEP_ROLLUPS_DAYS", default=397, max_value=36_500)
MAX_SIZE_MB = config.get_integer("TOKENDECK_MAX_SIZE_MB", default=10_240, max_value=100_000_000)
OIDC_ISSUER, OIDC_CLIENT_ID, OIDC_CLIENT_SECRET = config.get_oidc_settings()
network.export_network_settings()

# Storage

SECRET_KEY = config.validate_key_length(
    secret_keys.SECRET_KEY_SOURCE.setting, secret_keys.SECRET_KEY_SOURCE.read_key()
)
ENCRYPTION_KEYS = secret_keys.ENCRYPTION_KEY_SOURCE.read_key().replace(",", " ").split()
DATABASES = {"default": config.get_database_settings()}
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    DATABASES["default"]["OPTIONS"]["factory"] = sqlite_file.GuardedConnection
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
# Sign-in is throttled through the cache, so every process has to share it.
CACHES = {
    "default": {
        "BACKEND": "dashboard.core.cache.StrictDatabaseCache",
        "LOCATION": "cache",
        "OPTIONS": {"MAX_ENTRIES": 20_000},  # A full cache evicts failed sign-in attempts.
    }
}

# Application

DEBUG = False
ROOT_URLCONF = "dashboard.urls"
FORCE_SCRIPT_NAME = _PATH_PREFIX or None
INSTALLED_APPS = [
    "dashboard.cli",
    "dashboard.web",
    "dashboard.alerts",
    "dashboard.incidents",
    "dashboard.diagnostics",
    "dashboard.rotation",
    "dashboard.tuning",
    "dashboard.invites",
    "dashboard.traffic",
    "dashboard.tokens",
    "dashboard.account",
    "dashboard.audit",
    "dashboard.users",
    "dashboard.core",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django.forms",
]
MIDDLEWARE = [
    "dashboard.web.static_files.serve_static_files",
    "dashboard.web.middleware.disable_caching",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "dashboard.web.middleware.apply_proxy_headers",
    "django.middleware.gzip.GZipMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "dashboard.web.database_failures.DatabaseFailureMiddleware",
    "dashboard.web.submissions.middleware.DuplicateSubmissionMiddleware",
    "dashboard.web.database_failures.FaultTolerantSessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "dashboard.web.middleware.activate_viewer_time_zone",
]

# Pages

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_ASSETS_DIRECTORY / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "dashboard.web.context.get_layout_context",
                "dashboard.web.context.get_single_sign_on_context",
            ],
        },
    }
]
FORM_RENDERER = "django.forms.renderers.TemplatesSetting"
STATIC_URL = f"{_PATH_PREFIX}/static/"
STATICFILES_DIRS = [_ASSETS_DIRECTORY / "static"]

LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("pt-br", "Português (Brasil)"), ("ko", "한국어")]
LOCALE_PATHS = [_PACKAGE_DIRECTORY / "locale"]
TIME_ZONE = "UTC"

# Sign-in

AUTH_USER_MODEL = "people.User"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
LOGIN_URL = "account_login"
LOGIN_REDIRECT_URL = "overview:page"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"{_VALIDATORS}.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": f"{_VALIDATORS}.UserAttributeSimilarityValidator"},
    {"NAME": f"{_VALIDATORS}.CommonPasswordValidator"},
    {"NAME": f"{_VALIDATORS}.NumericPasswordValidator"},
]
SESSION_ENGINE = "dashboard.users.sessions"
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"

ACCOUNT_ADAPTER = "dashboard.web.users.adapter.AccountAdapter"
ACCOUNT_FORMS = {"login": "dashboard.web.users.forms.SignInForm"}
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_LOGOUT_REDIRECT_URL = LOGIN_URL
ACCOUNT_LOGIN_METHODS = {"email"}
ACCOUNT_SIGNUP_FIELDS = ["email*", "password1*"]
ACCOUNT_USER_MODEL_USERNAME_FIELD = None
ACCOUNT_EMAIL_VERIFICATION = "none"

MFA_ADAPTER = "dashboard.users.two_factor.EncryptingMFAAdapter"
MFA_FORMS = {
    "authenticate": "dashboard.web.users.forms.TwoFactorSignInForm",
    "activate_totp": "dashboard.web.users.forms.EnableTwoFactorForm",
}
MFA_TOTP_ISSUER = "Tokendeck"
MFA_TOTP_TOLERANCE = 1
MFA_RECOVERY_CODES_SHOW_ONCE = True
MFA_REAUTHENTICATION_REQUIRED = False  # `require_recent_sign_in` guards these views instead.

SOCIALACCOUNT_ADAPTER = "dashboard.web.users.single_sign_on.SingleSignOnAdapter"

# Security

_HTTPS = PUBLIC_URL.startswith("https://")
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
if PUBLIC_URL:
    ALLOWED_HOSTS.append(split_domain_port(urlsplit(PUBLIC_URL).netloc)[0])
    CSRF_TRUSTED_ORIGINS = [_PUBLIC_ORIGIN]
DATA_UPLOAD_MAX_NUMBER_FILES = 0
CSRF_FAILURE_VIEW = "dashboard.web.error_views.render_csrf_failure"

# Cookies ignore the port, so Django's usual names would clash with other apps on the same host.
SESSION_COOKIE_NAME = "tokendeck_session"
CSRF_COOKIE_NAME = "tokendeck_csrf"
LANGUAGE_COOKIE_NAME = "tokendeck_language"
LANGUAGE_COOKIE_AGE = _YEAR_SECONDS
CSRF_COOKIE_HTTPONLY = True
SESSION_COOKIE_PATH = CSRF_COOKIE_PATH = LANGUAGE_COOKIE_PATH = _PATH_PREFIX or "/"
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = LANGUAGE_COOKIE_SECURE = _HTTPS

SECURE_SSL_REDIRECT = _HTTPS
SECURE_HSTS_SECONDS = _YEAR_SECONDS if _HTTPS else 0
# Extending HSTS to subdomains, and preloading it, are for the domain's owner to decide.
SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]
SECURE_CSP = {
    "default-src": [CSP.SELF],
    "img-src": [CSP.SELF, "data:"],
    "base-uri": [CSP.NONE],
    "form-action": [CSP.SELF],
    "frame-ancestors": [CSP.NONE],
    "object-src": [CSP.NONE],
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    # Django logs the path of every 4xx, and paths are untrusted input.
    "loggers": {"django": {"level": "ERROR"}},
}

config.reject_misspelled_names()
