from django.urls import path

from experiments.dashboard import library

urlpatterns = [path(library.PATH, library.vega, name="vega")]
