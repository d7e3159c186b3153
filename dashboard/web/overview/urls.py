from django.urls import path

from dashboard.web.overview import gateway_setup, views

urlpatterns = [
    path("", views.show_overview, name="page"),
    path("overview/panels/", views.poll_panels, name="panels"),
    path("overview/sources/", views.poll_sources, name="sources"),
    path("gateway/", gateway_setup.show_gateway_setup, name="gateway"),
]
