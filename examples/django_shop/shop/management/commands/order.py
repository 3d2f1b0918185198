from django.core.management import BaseCommand, CommandError
from django.db import transaction
from shop.models import Order

from planward.django import submit


class Command(BaseCommand):
    help = "Place an order, as a view would, and print its plan's id."

    def add_arguments(self, parser):
        parser.add_argument("email")
        parser.add_argument("cents", type=int)
        parser.add_argument("--fail", action="store_true", help="Raise after submitting, before the commit.")

    @transaction.atomic
    def handle(self, email, cents, fail, **options):
        order = Order.objects.create(email=email, cents=cents)
        receipt = {"order_id": order.pk, "payment_id": "${steps.charge.output.payment_id}"}
        steps = [
            {"step_id": "charge", "tool": "shop.charge", "args": {"order_id": order.pk}},
            {"step_id": "receipt", "tool": "shop.send_receipt", "args": receipt},
        ]
        plan_id = submit({"plan_id": f"order-{order.pk}", "steps": steps})
        if fail:
            raise CommandError("The order is rolled back, and its plan with it.")
        return plan_id
