from django.db import models


class Order(models.Model):
    customer = models.CharField(max_length=100)
    cents = models.IntegerField()
    # The customer's total, up to and including this order.
    balance = models.IntegerField(null=True)
    receipt_sent = models.BooleanField(default=False)
