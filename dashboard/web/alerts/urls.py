from django.urls import path
from django.views.generic import RedirectView

from dashboard.web.access import require_admin
from dashboard.web.alerts import views

urlpatterns = [
    path(
        "", require_admin(RedirectView.as_view(pattern_name="alerts:destinations")), name="settings"
    ),
    path("thresholds/", views.edit_thresholds, name="thresholds"),
    path("destinations/", views.manage_destinations, name="destinations"),
    path("destinations/<int:pk>/test/", views.send_test_alert, name="test"),
    path("destinations/<int:pk>/remove/", views.remove_destination, name="remove"),
]
