from django.urls import path

from experiments.dashboard.views import archive

urlpatterns = [path("p/<slug:project>/retention", archive.page, name="archive")]
