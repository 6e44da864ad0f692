from django.db import migrations, models


class Migration(migrations.Migration):
    operations = (
        migrations.CreateModel(
            name="Order",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("customer", models.CharField(max_length=100)),
                ("cents", models.IntegerField()),
                ("balance", models.IntegerField(null=True)),
                ("receipt_sent", models.BooleanField(default=False)),
            ],
        ),
    )
