from django.urls import include, path

from experiments.dashboard.views import items

pages = [
    path("items", items.catalogue, name="items"),
    path("items/one", items.item, name="item"),
    path("items/upload", items.upload, name="items-upload"),
    path("embeddings", items.listing, name="embeddings"),
    path("embeddings/<str:key>", items.embedding, name="embedding"),
    path("embeddings/<str:key>/do", items.embedding_act, name="embedding-act"),
]

urlpatterns = [path("p/<slug:project>/", include(pages))]
