from django.apps import AppConfig


class ManyarmsConfig(AppConfig):
    name = "manyarms_sdk.django"
    label = "manyarms_sdk"
