from django.urls import path

from experiments.dashboard.views import rankers

urlpatterns = [
    path(
        "p/<slug:project>/experiments/<str:key>/rankers", rankers.rankers, name="experiment-rankers"
    )
]
