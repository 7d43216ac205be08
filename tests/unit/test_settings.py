from types import SimpleNamespace

import pytest
from celery import Celery

from throttle import InvalidRule
from throttle.settings import is_enabled, misspelt_settings, read_settings


def make_app(**settings):
    app = Celery(set_as_current=False)
    app.conf.update({"broker_url": "redis://127.0.0.1:1/3", **settings})
    return app


def test_defaults():
    settings = read_settings(make_app())
    assert (str(settings.address), settings.prefix) == ("127.0.0.1:1/3", "throttle:{throttle}:")
    assert (settings.lease, settings.max_deliveries, is_enabled(make_app())) == (30, 25, True)


def test_the_prefix_follows_the_brokers():
    app = make_app(broker_transport_options={"global_keyprefix": "shop:"}, throttle_prefix="t")
    assert read_settings(app).prefix == "shop:t:{t}:"


def test_a_namespace_and_values_from_the_environment():
    app = Celery(set_as_current=False)
    values = SimpleNamespace(
        CELERY_THROTTLE_URL="redis://127.0.0.1:1/2",
        CELERY_THROTTLE_LEASE="2 min",
        CELERY_THROTTLE_MAX_DELIVERIES="1,000",
        CELERY_THROTTLE_ENABLED="False",
        CELERY_THROTTLE_PERFIX="shop",
    )
    app.config_from_object(values, namespace="CELERY")
    settings = read_settings(app)
    assert (str(settings.address), settings.lease, settings.max_deliveries) == (
        "127.0.0.1:1/2",
        120,
        1000,
    )
    assert not is_enabled(app)
    assert misspelt_settings(app) == [
        "throttle_perfix is not a setting. Did you mean throttle_prefix?"
    ]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("broker_url", "amqp://127.0.0.1:1", "Set throttle_url"),
        ("throttle_url", "localhost", "redis://"),
        ("throttle_options", "ssl", "dict"),
        ("throttle_prefix", "a{b}", "braces"),
        ("throttle_prefix", "", "1 to 100"),
        ("throttle_lease", 0, "1 second or more"),
        ("throttle_lease", "long", "throttle_lease='long'"),
        ("throttle_max_deliveries", 0, "throttle_max_deliveries=0"),
        ("throttle_keep_failed", "some", '"given-up", "all" or "none"'),
        ("throttle_failed_ttl", 0, "would keep nothing"),
        ("throttle_failed_max", "many", "throttle_failed_max='many'"),
        ("throttle_replicas", -1, "throttle_replicas=-1"),
        ("throttle_enabled", "maybe", "True or False"),
    ],
)
def test_a_bad_setting_names_the_fix(name, value, message):
    app = make_app(**{name: value})
    with pytest.raises(InvalidRule, match=message):
        is_enabled(app) and read_settings(app)
