from django.urls import path

from dashboard.web.account import doctor_views, views

urlpatterns = [
    path("", views.show_connection, name="connection"),
    path("address/", views.enter_address, name="address"),
    path("supabase/", views.enter_supabase_settings, name="supabase"),
    path("confirm/", views.confirm_risks, name="confirm"),
    path("sign-in/", views.sign_in, name="sign_in"),
    path("google/", views.handle_google_callback, name="google_return"),
    path("google/localhost/", views.relay_google_callback, name="google_relay"),
    path("checks/", doctor_views.run_connection_checks, name="checks"),
    path("disconnect/", views.confirm_disconnect, name="disconnect"),
    path("erase/", views.confirm_erasure, name="erase"),
]
