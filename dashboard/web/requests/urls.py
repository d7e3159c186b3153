from django.urls import path

from dashboard.web.requests import views

urlpatterns = [
    path("", views.show_log, name="log"),
    path("older/", views.list_older_requests, name="older"),
    path("details/", views.show_request_details, name="details"),
    path("new/", views.count_new_requests, name="new"),
    path("export/", views.export_requests, name="export"),
]
