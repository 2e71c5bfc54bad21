from django.urls import include, path

from experiments.items import views

pages = [
    path("items", views.catalogue, name="items"),
    path("items/one", views.item, name="item"),
    path("items/upload", views.upload, name="items-upload"),
    path("embeddings", views.listing, name="embeddings"),
    path("embeddings/<str:key>", views.embedding, name="embedding"),
    path("embeddings/<str:key>/do", views.embedding_act, name="embedding-act"),
]

urlpatterns = [path("p/<slug:project>/", include(pages))]
