from django.apps import AppConfig


class PlanwardConfig(AppConfig):
    name = "planward.django"
    label = "planward"
