from django.db import models

from planward.pending.row import TABLE


class PendingPlan(models.Model):
    """The same table as in `pending/table.py`, through which the relay reads it."""

    id = models.CharField(max_length=32, primary_key=True)
    plan_id = models.TextField()
    plan = models.TextField()
    signer = models.TextField(null=True)
    trace = models.TextField(null=True)
    created_at = models.FloatField(db_index=True)
    refusal = models.TextField(null=True)

    class Meta:
        db_table = TABLE
