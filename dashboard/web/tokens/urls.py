from django.urls import path

from dashboard.web.tokens import edit_views, views

urlpatterns = [
    path("", views.list_tokens, name="list"),
    path("new/", edit_views.create_token_from_form, name="create"),
    path("<int:pk>/", views.show_token, name="detail"),
    path("<int:pk>/live/", views.poll_token, name="live"),
    path("<int:pk>/limit/", edit_views.edit_limit, name="limit"),
    path("<int:pk>/edit/", edit_views.edit_details, name="edit"),
    path("<int:pk>/scope/", edit_views.edit_scope, name="scope"),
    path("<int:pk>/disable/", edit_views.confirm_disable, name="disable"),
    path("<int:pk>/enable/", edit_views.confirm_enable, name="enable"),
    path("<int:pk>/delete/", edit_views.confirm_delete, name="delete"),
]
