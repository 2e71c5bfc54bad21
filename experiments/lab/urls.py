from django.urls import include, path

from experiments.lab import views

pages = [
    path("lab", views.replay, name="lab"),
    path("lab/file", views.replay_file, name="lab-file"),
    path("lab/simulate", views.simulate, name="lab-simulate"),
    path("lab/playground", views.playground, name="lab-playground"),
    path("lab/runs/<int:pk>", views.run, name="lab-run"),
    path("experiments/<str:key>/replay/<str:name>", views.export, name="lab-export"),
]

urlpatterns = [path("p/<slug:project>/", include(pages))]
