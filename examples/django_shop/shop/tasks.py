"""Ordinary Celery tasks. Neither knows of Planward, and neither is safe to run twice."""

from celery import shared_task
from django.core.mail import send_mail

from shop.models import Order, Payment


@shared_task
def charge(order_id: int) -> dict:
    """Take the money for an order."""
    return {"payment_id": Payment.objects.create(order_id=order_id).pk}


@shared_task
def send_receipt(order_id: int, payment_id: int) -> None:
    """Mail the customer."""
    order = Order.objects.get(pk=order_id)
    send_mail("Your receipt", f"Payment {payment_id}: {order.cents} cents.", "shop@example.com", [order.email])
