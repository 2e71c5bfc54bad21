from django.urls import include, path

from experiments.access.views import sign_in

urlpatterns = [
    path("sign-in/<str:token>", sign_in.follow_link, name="sign-in-link"),
    path("accounts/", include("experiments.access.sign_in_urls")),
]
