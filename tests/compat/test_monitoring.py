"""What Sentry, OpenTelemetry, the log and the task itself see of a throttled job."""

import re
import textwrap
from pathlib import Path

import pytest

from throttle import ThrottleError, current_job

SENTRY = """
    import sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration

    class ToRecords(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            if event := envelope.get_event():
                kinds = [each["type"] for each in event.get("exception", {{}}).get("values", [])]
                record("event", kinds=kinds, id=event.get("tags", {{}}).get("celery_task_id"))

    if "worker" in __import__("sys").argv:
        sentry_sdk.init(transport=ToRecords(), integrations=[{integrations}])

    @task
    @throttled(TokenBucket("100/s", burst=10, cost="cost", max_waiting=1))
    def send(cost):
        raise RetryAfter(0.01)

    @task(throws=(InvalidJob,))
    @throttled(TokenBucket("100/s", burst=10, cost=lambda: 11))
    def expected():
        pass
"""


@pytest.mark.parametrize("integrations", ["", "LoggingIntegration(event_level=40)"])
def test_a_job_that_fails_without_running_makes_one_sentry_event(project, integrations):
    proj = project.define(SENTRY.format(integrations=integrations), throttle_max_deliveries=1)
    project.worker()

    def fail(result):
        with pytest.raises(ThrottleError):
            result.get(timeout=60)
        return result.id

    fail(proj.expected.delay())
    ids = [fail(proj.send.delay(11)), fail(proj.send.delay(1))]
    project.throttler.pause("send")
    proj.send.delay(1)
    ids.append(fail(proj.send.delay(1)))
    events = project.wait_records(3, "event")
    assert [each.kinds for each in events] == [
        ["InvalidJob"],
        ["TooManyDeliveries"],
        ["BacklogFull"],
    ]
    assert [each.id for each in events] == ids


OPEN_TELEMETRY = """
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter

class ToRecords(SpanExporter):
    def export(self, spans):
        for span in spans:
            record("span", attributes=dict(span.attributes))

@signals.worker_process_init.connect(weak=False)
def instrument(**_):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(ToRecords()))
    CeleryInstrumentor().instrument(tracer_provider=provider)

@task
@throttled(LeakyBucket("100/s", key="user", name="api"), Concurrency(5, name="db"))
def send(user):
    job = current_job()
    if job.deliveries == 1:
        try:
            raise ConnectionError
        except ConnectionError:
            raise RetryAfter(0.3, rule="api")
    return job.keys

@task
def ordinary():
    return current_job()
"""


def test_the_opentelemetry_recipe_the_log_and_current_job(project):
    page = (Path(__file__).parents[2] / "docs" / "recipes" / "tracing.md").read_text()
    (recipe,) = [
        each for each in re.findall(r"```python.*?\n(.*?)```", page, re.S) if "span" in each
    ]
    proj = project.define(textwrap.dedent(recipe) + OPEN_TELEMETRY)
    worker = project.worker()
    result = proj.send.delay("ann")
    assert result.get(timeout=60) == {"api": "ann"}
    project.wait_records(2, "span")
    assert (proj.ordinary.delay().get(timeout=60), current_job()) == (None, None)

    first, second, ordinary = (
        {
            name.removeprefix("throttle."): value
            for name, value in each.attributes.items()
            if "throttle." in name
        }
        for each in project.wait_records(3, "span")
    )
    assert min(first.pop("waited"), second.pop("waited")) >= 0
    common = {"rules": ["api", "db"], "key.api": "ann"}
    assert first == {**common, "delivery": 1, "deferred": "The downstream asked to stop for 0.3 s."}
    assert (second, ordinary) == ({**common, "delivery": 2}, {})
    cause = "since it raised RetryAfter on ConnectionError."
    assert f"send[{result.id}] waits 0.3 s under api (key 'ann'), {cause}" in worker.output
