from django.urls import path

from experiments.dashboard.views import recall

urlpatterns = [
    path("p/<slug:project>/experiments/<str:key>/recall", recall.recall, name="experiment-recall")
]
