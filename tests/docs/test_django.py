import json

import pytest

from harness.processes import wait_for

THE_READERS_SETTINGS = """
SECRET_KEY = "test"
USE_TZ = True
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "accounts"]
DATABASES = {{"default": {{"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}}}
EMAIL_BACKEND = "outbox.Backend"
CELERY_THROTTLE_PREFIX = CELERY_TASK_DEFAULT_QUEUE = {prefix!r}
CELERY_THROTTLE_ENABLED = os.environ.get("ENABLED", True)
"""
OUTBOX = """
import time
from django.core.mail.backends.base import BaseEmailBackend

class Backend(BaseEmailBackend):
    def send_messages(self, messages):
        with open("mail", "a") as file:
            file.write(f"{messages[0].to[0]} {time.time()}\\n")
"""
SEARCH = """
    import django, json, mysite
    django.setup()
    from django.test import RequestFactory
    from mysite.views import search

    clients = ["ann"] * 6 + ["bob"]
    replies = [search(RequestFactory().get("/", REMOTE_ADDR=client)) for client in clients]
    print(json.dumps([[r.status_code for r in replies], replies[5].get("Retry-After")]))
"""


@pytest.fixture
def mysite(reader):
    with (reader.folder / "mysite" / "settings.py").open("a") as settings:
        settings.write(THE_READERS_SETTINGS.format(prefix=reader.prefix))
    (reader.folder / "accounts" / "__init__.py").touch()
    (reader.folder / "outbox.py").write_text(OUTBOX)
    (reader.folder / "mail").touch()
    return reader


def test_committed_sign_ups_are_welcomed_at_the_pace(mysite, shared_redis):
    mysite.run("""
        import django, mysite
        django.setup()
        from django.core.management import call_command
        from django.db import transaction
        from accounts.signup import sign_up

        call_command("migrate", verbosity=0)
        with transaction.atomic():
            sign_up("undone", "undone@example.com")
            transaction.set_rollback(True)
        for n in range(4):
            sign_up(f"user{n}", f"user{n}@example.com")
    """)
    assert shared_redis.client.llen(mysite.prefix) == 4
    mysite.start_worker("mysite", "django@docs", "-c1")
    mail = mysite.folder / "mail"
    wait_for(lambda: mail.read_text().count("\n") == 4, "four mails")
    sent = [line.split() for line in mail.read_text().splitlines()]
    assert [to for to, _ in sent] == [f"user{n}@example.com" for n in range(4)]
    # With one slot, the first mail is out before the second job starts.
    assert float(sent[3][1]) - float(sent[0][1]) >= 2 / 2
    assert shared_redis.client.keys(f"{mysite.prefix}:*")  # CELERY_THROTTLE_PREFIX was read.


def test_the_view_refuses_each_clients_sixth_search(mysite):
    statuses, retry_after = json.loads(mysite.run(SEARCH))
    assert statuses == [200] * 5 + [429, 200]
    assert 1 <= int(retry_after) <= 61


def test_without_its_store_the_view_answers_503_unless_disabled(mysite, own_redis):
    down = {"THROTTLE_URL": own_redis.url, "ALLOWED_PORTS": str(own_redis.port)}
    own_redis.kill()
    assert json.loads(mysite.run(SEARCH, **down))[0] == [503] * 7
    assert json.loads(mysite.run(SEARCH, **down, ENABLED="false"))[0] == [200] * 7


def test_a_django_test_can_turn_throttling_off(mysite):
    overridden = """
    from django.test import override_settings

    with override_settings(CELERY_THROTTLE_ENABLED=False):
        print(search(RequestFactory().get("/", REMOTE_ADDR="ann")).status_code)
"""
    limited, status = mysite.run(SEARCH + overridden).splitlines()
    assert (json.loads(limited)[0][5], status) == (429, "200")


def test_a_django_test_can_keep_its_jobs_out_of_redis(mysite, shared_redis):
    mysite.run("""
        import django, mysite
        django.setup()
        from django.core.management import call_command
        from django.test import override_settings
        from accounts.signup import sign_up

        call_command("migrate", verbosity=0)
        with override_settings(CELERY_TASK_ALWAYS_EAGER=True, CELERY_THROTTLE_ENABLED=False):
            sign_up("ann", "ann@example.com")
    """)
    assert (mysite.folder / "mail").read_text().startswith("ann@example.com")
    assert shared_redis.client.keys(f"{mysite.prefix}*") == []
