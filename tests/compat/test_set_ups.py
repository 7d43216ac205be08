"""Other ways to set Celery up: Django, its pytest fixture, and signed messages."""

import subprocess
import sys
import textwrap
from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from harness.processes import Process


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source))


def python(folder, *arguments):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=150
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


DJANGO = {
    "site_/__init__.py": "from site_.celery import app as celery_app",
    "site_/celery.py": """
        import os
        from celery import Celery

        os.environ["DJANGO_SETTINGS_MODULE"] = "site_.settings"
        app = Celery("site_")
        app.config_from_object("django.conf:settings", namespace="CELERY")
        app.autodiscover_tasks()
    """,
    "shop/__init__.py": "",
    "shop/tasks.py": """
        import time
        from celery import shared_task
        from throttle import throttled

        @shared_task
        @throttled("4/s")
        def send():
            return time.time()
    """,
    "producer.py": """
        import django, site_
        django.setup()
        from django.db import transaction
        from shop.tasks import send
        from throttle import Throttler

        with transaction.atomic():
            send.delay_on_commit()
        starts = [result.get(timeout=60) for result in [send.delay() for _ in range(5)]]
        assert max(starts) - min(starts) > 0.75, starts
        print(Throttler(site_.celery_app).status("shop.tasks.send")[0].name)
    """,
}


def test_a_django_project(tmp_path, shared_redis, own_redis):
    settings = f"""
        SECRET_KEY = "test"
        INSTALLED_APPS = ["shop"]
        DATABASES = {{"default": {{"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}}}}
        CELERY_BROKER_URL = CELERY_RESULT_BACKEND = {shared_redis.url!r}
        CELERY_BROKER_TRANSPORT_OPTIONS = {{"global_keyprefix": "django:"}}
        CELERY_THROTTLE_URL = {own_redis.url!r}
        CELERY_THROTTLE_PREFIX = "limits"
    """
    write(tmp_path, {**DJANGO, "site_/settings.py": settings})
    command = [sys.executable, "-m", "celery", "-A", "site_", "worker", "-c2", "--without-mingle"]
    worker = Process(command, tmp_path / "worker.log", cwd=tmp_path)
    try:
        assert python(tmp_path, "producer.py").startswith("shop.tasks.send")
    finally:
        worker.kill()
        print(worker.output)
    assert own_redis.client.keys("django:limits:*")
    assert not shared_redis.client.keys("django:limits:*")


USERS_TESTS = """
    import threading, time
    import pytest
    from celery import shared_task
    from throttle import throttled

    @shared_task
    @throttled("4/s")
    def send():
        return time.time()

    @shared_task
    @throttled("1/day")
    def daily():
        return "ran"

    POLLING = dict(broker_transport_options=dict(polling_interval=0.05))

    @pytest.mark.celery(throttle_url=URL, throttle_prefix="fixture-memory", **POLLING)
    def test_memory_broker(celery_worker):
        assert_paced()

    @pytest.mark.celery(broker_url=URL, task_default_queue="fixture", throttle_prefix="fixture")
    def test_redis_broker(celery_worker):
        assert_paced()

    @pytest.mark.celery(throttle_enabled=False, **POLLING)
    def test_disabled(celery_worker):
        assert [daily.delay().get(timeout=60, interval=0.05) for _ in range(2)] == ["ran", "ran"]

    def test_no_thread_is_left():
        for thread in threading.enumerate():
            if thread.name.startswith("throttle"):
                thread.join(30)
                assert not thread.is_alive(), thread.name

    def assert_paced():
        starts = [each.get(timeout=60, interval=0.05) for each in [send.delay() for _ in range(5)]]
        assert max(starts) - min(starts) > 0.75
"""


def test_the_celery_worker_fixture(tmp_path, shared_redis):
    write(tmp_path, {"test_mine.py": f"    URL = {shared_redis.url!r}\n{USERS_TESTS}"})
    options = ["-q", "-p", "celery.contrib.pytest", "--disable-plugin-autoload"]
    options += ["-o", "filterwarnings=error::pytest.PytestUnhandledThreadExceptionWarning"]
    assert "4 passed" in python(tmp_path, "-m", "pytest", *options)


def test_signed_messages(project):
    key, now = rsa.generate_private_key(65537, 2048), datetime.now(timezone.utc)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    day = timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem, certificate = serialization.Encoding.PEM, project.folder / "certificate.pem"
    certificate.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (project.folder / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    # `setup_security` changes kombu for the whole process, so only other processes call it.
    project.define(
        """
        import sys
        if "pytest" not in sys.modules:
            app.setup_security()

        @task
        @throttled(LeakyBucket("100/s", key="to"))
        def send(to):
            record("send", to=to)
        """,
        task_serializer="auth",
        event_serializer="auth",
        accept_content=["auth"],
        task_ignore_result=True,
        result_accept_content=["json"],
        security_key=str(project.folder / "key"),
        security_certificate=str(certificate),
        security_cert_store=str(certificate),
    )
    project.worker()
    python(project.folder, "-c", f"from {project.name} import send; send.delay('é')")
    assert [each.to for each in project.wait_records(1)] == ["é"]
