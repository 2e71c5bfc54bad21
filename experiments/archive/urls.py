from django.urls import path

from experiments.archive import views

urlpatterns = [path("p/<slug:project>/retention", views.page, name="archive")]
