from django.urls import path

from dashboard.web.users import profile_views, views

urlpatterns = [
    path("", views.list_users, name="list"),
    path("me/", profile_views.show_profile, name="me"),
    path("me/password/", profile_views.change_own_password, name="password"),
    path("two-step/", views.set_two_factor_policy, name="two_factor_policy"),
    path("<int:pk>/role/", views.change_user_role, name="role"),
    path("<int:pk>/link/", views.create_user_link, name="link"),
    path("<int:pk>/remove/", views.remove_user, name="remove"),
]
