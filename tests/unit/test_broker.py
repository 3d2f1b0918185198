import json
from types import SimpleNamespace

from celery.worker import control

from planward.worker.celery.compat import BrokerApp


def test_the_settings_of_another_celery_app_are_not_read(tmp_path, monkeypatch):
    (tmp_path / "their_settings.py").write_text("accept_content = ['pickle']")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CELERY_CONFIG_MODULE", "their_settings")
    assert list(BrokerApp("redis://127.0.0.1:1").conf.accept_content) == ["json"]


def test_the_settings_that_flower_asks_for_have_no_password():
    settings = control.conf(SimpleNamespace(app=BrokerApp("redis://:s3cret@127.0.0.1:1")))
    assert settings["broker_url"] == "planward://store"
    assert "127.0.0.1:1" in (shown := json.dumps(settings)) and "s3cret" not in shown
