"""The dashboard's root URL configuration."""

from django.urls import include, path

from dashboard.web.access import allow_anonymous
from dashboard.web.health import check_health, check_readiness
from dashboard.web.metrics import export_metrics
from dashboard.web.redirects import set_language

urlpatterns = [
    path("", include(("dashboard.web.overview.urls", "overview"))),
    path("tokens/", include(("dashboard.web.tokens.urls", "tokens"))),
    path("tokens/", include(("dashboard.web.tuning.urls", "tuning"))),
    path("rotations/", include(("dashboard.web.rotation.urls", "rotation"))),
    path("requests/", include(("dashboard.web.requests.urls", "requests"))),
    path("incidents/", include(("dashboard.web.incidents.urls", "incidents"))),
    path("alerts/", include(("dashboard.web.alerts.urls", "alerts"))),
    path("limits/", include(("dashboard.web.limits.urls", "limits"))),
    path("audit/", include(("dashboard.web.audit.urls", "audit"))),
    path("connection/", include(("dashboard.web.account.urls", "account"))),
    path("restore/", include(("dashboard.web.restore.urls", "restore"))),
    path("people/", include(("dashboard.web.users.urls", "users"))),
    path("", include("dashboard.web.users.auth_urls")),
    path("language/", allow_anonymous(set_language), name="set_language"),
    path("healthz", check_health, name="healthz"),
    path("readyz", check_readiness, name="readyz"),
    path("metrics", export_metrics, name="metrics"),
]
