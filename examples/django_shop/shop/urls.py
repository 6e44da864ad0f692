from django.db import transaction
from django.http import JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from queuety_async.integrations.django import enqueue_on_commit
from shop.models import Order
from shop.tasks import post_to_ledger, takings

CREDIT_LIMIT = 100_000


@require_POST
@transaction.atomic
def place_order(request):
    cents = int(request.POST["cents"])
    order = Order.objects.create(customer=request.POST["customer"], cents=cents)
    enqueue_on_commit(post_to_ledger, order.customer, order.id)
    if cents > CREDIT_LIMIT:
        transaction.set_rollback(True)
        return JsonResponse({"error": "the card was declined"}, status=402)
    return JsonResponse({"id": order.id}, status=201)


@require_POST
def start_report(request):
    return JsonResponse({"id": takings.enqueue().id}, status=202)


def show_report(request, result_id):
    result = takings.get_result(result_id)
    cents = result.return_value if result.status == "SUCCESSFUL" else None
    return JsonResponse({"status": result.status, "cents": cents})


urlpatterns = [
    path("orders", place_order),
    path("reports", start_report),
    path("reports/<result_id>", show_report),
]
