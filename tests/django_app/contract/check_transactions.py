import contextlib

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction

from queuety_async import InvalidValue, Queuety
from queuety_async.app import settings_of
from queuety_async.integrations.django import app, enqueue_on_commit
from queuety_async.integrations.django.configuration import configured_app

own_app, noted = Queuety(), []


@app.job
def note(items: list[int]) -> None:
    noted.append(items)


def test_arguments_are_taken_at_the_call_and_only_a_commit_enqueues(
    h, django_capture_on_commit_callbacks
):
    items = [1]
    with django_capture_on_commit_callbacks(execute=True), transaction.atomic():
        enqueue_on_commit(note, items)
        items.append(2)
        with pytest.raises(InvalidValue):
            enqueue_on_commit(note, "wrong")
        with contextlib.suppress(KeyError), transaction.atomic():
            enqueue_on_commit(note, [3])
            raise KeyError
        h.drain()
        assert noted == []
    h.drain()
    assert noted == [[1]]


def test_the_setting_makes_or_names_the_app(settings):
    assert settings_of(app).call_timeout < 30
    settings.QUEUETY = {"app": "check_transactions.own_app"}
    assert configured_app.__wrapped__() is own_app
    for wrong, message in (({"URL": "x"}, "'url'"), ({"app": "x.y", "shards": 2}, "no other key")):
        settings.QUEUETY = wrong
        with pytest.raises(ImproperlyConfigured, match=message):
            configured_app.__wrapped__()
