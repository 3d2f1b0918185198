from pathlib import Path

OUT = Path(__file__).parents[1] / "out"
OUT.mkdir(exist_ok=True)

INSTALLED_APPS = ["shop", "planward.django"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": OUT / "shop.db",
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},  # wait for other processes' writes instead of failing
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
EMAIL_BACKEND = "django.core.mail.backends.filebased.EmailBackend"
EMAIL_FILE_PATH = OUT / "mail"
