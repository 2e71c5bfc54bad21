from django.urls import path

from experiments.recall import views

urlpatterns = [
    path("p/<slug:project>/experiments/<str:key>/recall", views.recall, name="experiment-recall")
]
