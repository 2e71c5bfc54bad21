from django.urls import include, path

from experiments.dashboard.views import lab

pages = [
    path("lab", lab.replay, name="lab"),
    path("lab/file", lab.replay_file, name="lab-file"),
    path("lab/simulate", lab.simulate, name="lab-simulate"),
    path("lab/playground", lab.playground, name="lab-playground"),
    path("lab/runs/<int:pk>", lab.run, name="lab-run"),
    path("experiments/<str:key>/replay/<str:name>", lab.export, name="lab-export"),
]

urlpatterns = [path("p/<slug:project>/", include(pages))]
