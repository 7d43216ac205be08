"""Adopting it in an existing project."""

import time

import pytest
from celery.exceptions import TaskRevokedError

from harness.processes import wait_for
from tests.docs.reader import finish
from tests.docs.stand_in import reply

HOOK = "hook_tasks.call_hook"
IMPORT = "import_tasks.import_orders"
THE_READERS_SETTINGS = """
SECRET_KEY = "test"
CELERY_EMAIL_BACKEND = "outbox.Backend"
CELERY_THROTTLE_PREFIX = CELERY_TASK_DEFAULT_QUEUE = {prefix!r}
"""
OUTBOX = """
import os, time
from django.core.mail.backends.base import BaseEmailBackend
from throttle import RetryAfter

class Backend(BaseEmailBackend):
    def __init__(self, **options):
        if not os.path.exists("refused"):
            open("refused", "w").close()
            raise RetryAfter(0.1)

    def send_messages(self, messages):
        with open("mail", "a") as file:
            file.write(f"{time.time()}\\n")
"""
SEND_MAIL = """
    import django, oldsite
    django.setup()
    from django.core.mail import EmailMessage, send_mass_mail
    from djcelery_email.tasks import send_emails
    from djcelery_email.utils import email_to_dict
    from throttle import Throttler
    from throttle.testing import charges

    mail = email_to_dict(EmailMessage("Hi", "", "us@example.com", ["a@example.com"]))
    print([(each.rule, each.cost) for each in charges(send_emails.s([mail] * 3))])
    Throttler(oldsite.celery_app).enqueue(send_emails.s([mail] * 10))
    send_mass_mail([("Hi", "", "us@example.com", ["a@example.com"])] * 20)
"""


def test_a_rate_limit_becomes_a_rule(reader):
    with (reader.folder / "legacy.py").open("a") as app:
        app.write(f"app.conf.throttle_prefix = {reader.prefix!r}\n")
    status = reader.python("-m", "celery", "-A", "legacy", "throttle", "status", "--json")
    assert '"name": "legacy.notify:rate_limit"' in status
    assert '"limit": "5/s"' in status


def test_django_celery_email_is_paced_by_its_mails(reader):
    oldsite, mail = reader.folder / "oldsite", reader.folder / "mail"
    for name in "celery.py", "__init__.py":
        usual = (reader.folder / "mysite" / name).read_text()
        (oldsite / name).write_text(usual.replace("mysite", "oldsite"))
    with (oldsite / "settings.py").open("a") as settings:
        settings.write(THE_READERS_SETTINGS.format(prefix=reader.prefix))
    (reader.folder / "outbox.py").write_text(OUTBOX)
    mail.touch()
    assert "[('mail', 3.0)]" in reader.run(SEND_MAIL)
    worker = reader.start_worker("oldsite", "mail@docs", "-c1", "-linfo")
    wait_for(lambda: mail.read_text().count("\n") == 30, "thirty mails")
    times = [float(line) for line in mail.read_text().split()]
    assert times[20] - times[0] >= 10 / 14  # With one slot, the first job ends before the second.
    assert "under mail, since it raised RetryAfter" in worker.output
    assert "1 throttled task" in reader.python("-m", "celery", "-A", "oldsite", "throttle", "check")


def test_an_accounts_repeats_are_skipped(site, provider):
    provider.next_replies = [reply(status=500)]
    site.throttler.pause(IMPORT)
    first = site.send(IMPORT, "acme")
    wait_for(lambda: site.throttler.explain(first.id), "the first job was held")
    with pytest.raises(TaskRevokedError, match=first.id):
        finish([site.send(IMPORT, "acme")])
    site.throttler.resume(IMPORT)
    finish([first])
    assert len(provider.calls) == 2


def test_the_total_holds_over_two_workers(site, provider):
    began = time.time()
    assert finish([site.send(HOOK, provider.url) for _ in range(21)]) == [200] * 21
    assert provider.calls[-1].time - began >= 20 / 10


def test_a_429_is_waited_out(site, provider):
    provider.next_replies = [reply(status=429, headers={"Retry-After": 1})]
    assert finish([site.send(HOOK, provider.url)]) == [200]
    refused, accepted = provider.calls
    assert accepted.time - refused.time >= 1


def test_override_takes_the_tasks_name(site):
    site.throttler.override(HOOK, "50/s")
    assert site.throttler.status(HOOK)[0].limit == "50/s"
    site.throttler.clear_override(HOOK)


def test_eager_mode_needs_no_redis(reader, provider):
    provider.next_replies = [reply(), reply(status=429)]
    output = reader.run(
        f"""
        from proj import app
        from hook_tasks import call_hook

        app.conf.update(task_always_eager=True, result_backend=None)
        print([repr(call_hook.delay({provider.url!r}).result) for _ in range(2)])
        """,
        ALLOWED_PORTS=str(provider.server_port),
    )
    assert "['200', 'RetryAfter(None)']" in output
