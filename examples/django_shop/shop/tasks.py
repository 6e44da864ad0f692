import django
from django.db import transaction
from django.db.models import Max, Sum

from queuety_async.integrations.django import app, enqueue_on_commit
from shop.models import Order

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task


@app.job(ordered_by="customer:{customer}")
@transaction.atomic
def post_to_ledger(customer: str, order_id: int) -> None:
    """A customer's orders are posted one at a time, so this needs no lock."""
    order = Order.objects.get(id=order_id)
    if order.balance is None:
        before = Order.objects.filter(customer=customer).aggregate(total=Max("balance"))["total"]
        order.balance = (before or 0) + order.cents
        order.save(update_fields=["balance"])
    enqueue_on_commit(send_receipt.with_options(idempotency_key=str(order_id)), order_id)


@app.job(queue="mail", retry_on=ConnectionError)
async def send_receipt(order_id: int) -> None:
    await Order.objects.filter(id=order_id).aupdate(receipt_sent=True)


@task
def takings() -> int:
    return Order.objects.aggregate(total=Sum("cents", default=0))["total"]
