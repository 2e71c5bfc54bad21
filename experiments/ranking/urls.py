from django.urls import path

from experiments.ranking import views

urlpatterns = [
    path("p/<slug:project>/experiments/<str:key>/rankers", views.rankers, name="experiment-rankers")
]
