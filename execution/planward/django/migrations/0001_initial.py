from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = [
        migrations.CreateModel(
            name="PendingPlan",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("plan_id", models.TextField()),
                ("plan", models.TextField()),
                ("signer", models.TextField(null=True)),
                ("trace", models.TextField(null=True)),
                ("created_at", models.FloatField(db_index=True)),
                ("refusal", models.TextField(null=True)),
            ],
            options={"db_table": "planward_pending_plans"},
        )
    ]
