"""A shop in one file. Its command line is that of manage.py."""

import json
import os
import sys
from urllib.parse import unquote, urlsplit
from uuid import uuid4

import django
from django.apps import AppConfig
from django.conf import settings
from django.core.management import execute_from_command_line
from django.db import models, transaction
from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path


class Shop(AppConfig):
    name, label = __name__, "shop"

    def ready(self) -> None:
        self.models_module = self.module  # Lets --run-syncdb find the models below.


url = urlsplit(os.environ["DATABASE_URL"])
database = {"ENGINE": "django.db.backends.postgresql", "HOST": url.hostname, "PORT": url.port, "NAME": url.path[1:]}
database |= {"USER": unquote(url.username or ""), "PASSWORD": unquote(url.password or "")}
settings.configure(
    ALLOWED_HOSTS=["127.0.0.1", "localhost"],
    DATABASES={"default": database},
    INSTALLED_APPS=[f"{__name__}.Shop"],
    ROOT_URLCONF=__name__,
)
django.setup()


class Record(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid4)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        abstract = True


class Coupon(Record):
    code = models.CharField(max_length=20, unique=True)
    max_uses = models.IntegerField()


class Redemption(Record):
    coupon = models.ForeignKey(Coupon, models.CASCADE)
    customer = models.IntegerField()


class Product(Record):
    sku = models.CharField(max_length=20, unique=True)
    stock = models.IntegerField()


class Sale(Record):
    product = models.ForeignKey(Product, models.CASCADE)
    customer = models.IntegerField()


@transaction.atomic
def redeem(request: HttpRequest, lock: bool = False) -> JsonResponse:
    body = json.loads(request.body)
    coupon = get_object_or_404(Coupon.objects.select_for_update() if lock else Coupon, code=body["code"])
    if Redemption.objects.filter(coupon=coupon).count() >= coupon.max_uses:
        return JsonResponse({"error": "used up"}, status=409)
    return JsonResponse({"id": Redemption.objects.create(coupon=coupon, customer=body["customer"]).id}, status=201)


@transaction.atomic
def buy(request: HttpRequest, sku: str, lock: bool = False) -> JsonResponse:
    product = get_object_or_404(Product.objects.select_for_update() if lock else Product, sku=sku)
    if product.stock < 1:
        return JsonResponse({"error": "sold out"}, status=409)
    product.stock -= 1
    product.save()
    return JsonResponse({"id": Sale.objects.create(product=product, customer=request.POST["customer"]).id}, status=201)


urlpatterns = [
    path("redeem", redeem),
    path("redeem-locked", redeem, {"lock": True}),
    path("buy/<sku>", buy),
    path("buy-locked/<sku>", buy, {"lock": True}),
]
execute_from_command_line(sys.argv)
