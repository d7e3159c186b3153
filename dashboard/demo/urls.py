"""The product's URLs, plus the demo's sign-in link."""

from django.urls import path

from dashboard import urls
from dashboard.demo.users import sign_in_demo_user

urlpatterns = [
    path("demo/<str:signed_user_id>", sign_in_demo_user, name="demo_sign_in"),
    *urls.urlpatterns,
]
