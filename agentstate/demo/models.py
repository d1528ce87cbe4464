from django.db import models

from agentstate.accounts.models import Member, Organisation
from agentstate.core.clock import Now
from agentstate.core.policies import OWNED, Policy, in_organisation


def _money() -> models.DecimalField:
    return models.DecimalField(max_digits=12, decimal_places=2)


class Owned(models.Model):
    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="+")
    owner = models.ForeignKey(Member, models.CASCADE, related_name="+")
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        abstract = True
        constraints = [Policy(OWNED, name="%(class)s_scope")]


class Order(Owned):
    number = models.CharField(max_length=20)
    item = models.CharField(max_length=100)
    total = _money()
    status = models.CharField(max_length=100)

    class Meta:
        constraints = [
            Policy(OWNED, name="order_scope"),
            models.UniqueConstraint(fields=["owner", "number"], name="order_number"),
        ]


class Refund(Owned):
    order = models.ForeignKey(Order, models.CASCADE, related_name="refunds")
    amount = _money()


class Document(Owned):
    kind = models.CharField(max_length=30)
    facts = models.JSONField()

    class Meta:
        constraints = [
            Policy(OWNED, name="document_scope"),
            models.UniqueConstraint(fields=["owner", "kind"], name="document_kind"),
        ]


class Loan(Owned):
    reference = models.UUIDField(unique=True)
    amount = _money()
    months = models.PositiveSmallIntegerField()


class Payment(Owned):
    invoice = models.CharField(max_length=100)
    amount = _money()

    class Meta:
        constraints = [
            Policy(in_organisation(), name="payment_scope"),  # Whoever paid it, it is paid.
            models.UniqueConstraint(fields=["owner", "invoice"], name="invoice_paid_once"),
        ]


class LegacyReading(Owned):
    number = models.PositiveIntegerField()
    watt_hours = models.PositiveIntegerField()

    class Meta:
        constraints = [
            Policy(OWNED, name="legacyreading_scope"),
            models.UniqueConstraint(fields=["owner", "number"], name="legacyreading_number"),
        ]


class Reading(Owned):
    number = models.PositiveIntegerField()
    kilojoules = models.FloatField()

    class Meta:
        constraints = [
            Policy(OWNED, name="reading_scope"),
            models.UniqueConstraint(fields=["owner", "number"], name="reading_number"),
        ]


class Switch(Owned):
    """Marks an owner whose readings now come from the new table."""


class Access(Owned):
    system = models.CharField(max_length=20)

    class Meta:
        constraints = [
            Policy(OWNED, name="access_scope"),
            models.UniqueConstraint(fields=["owner", "system"], name="access_once"),
        ]
