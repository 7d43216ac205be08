"""The source of one project in two versions: plain, and with every task under generous rules."""

PLAIN = """
def limited(function):
    return function
"""

# The wide margin keeps permits fresh on a slow machine, so that no job is handed over twice.
THROTTLED = """
limited = throttled(
    TokenBucket("1000000/h", burst=100000, margin=60, name="pace"), Concurrency(100, name="seats")
)
"""

WATCHING = """
from celery.worker import state as worker_state
from celery.worker.control import control_command


def watch(name):
    def receiver(sender=None, task_id=None, request=None, state=None, exception=None, **_):
        details = [state, type(exception).__name__]
        record("signal", type=name, uuid=task_id or request.id, details=details)

    getattr(signals, name).connect(receiver, weak=False)


for name in ["received", "prerun", "postrun", "retry", "failure", "revoked"]:
    watch(f"task_{name}")


@signals.task_success.connect(weak=False)
def watch_success(sender, result, **_):
    record("signal", type="task_success", uuid=sender.request.id, details=[repr(result)])


@signals.worker_ready.connect(weak=False)
def send_events_at_once(sender, **_):
    if "thread" in type(sender.pool).__module__:  # Celery's buffer loses events among threads.
        sender.event_dispatcher.buffer_group = frozenset()


@control_command()
def mark(state, token):
    # It takes the same way as the tasks' events, and so arrives after them.
    busy = len(worker_state.reserved_requests)
    state.consumer.event_dispatcher.send("task-mark", uuid=token, busy=busy)
"""

TASKS = """
from datetime import datetime, timedelta, timezone
from celery import Task, chord, group, uuid
from celery.exceptions import Ignore, Reject, SoftTimeLimitExceeded
from celery.worker.request import Request


def is_first(name):
    path = os.path.join(os.path.dirname(__file__), name)
    first = not os.path.exists(path)
    open(path, "w").close()
    return first


@task
@limited
def add(x, y=0):
    return x + y


@task
@limited
def total(numbers):
    return sum(numbers)


@task
@limited
def show(*args, **kwargs):
    return repr((list(args), kwargs))


@task
@limited
def fail(*_):
    raise ValueError("no")


@task(ignore_result=True)
@limited
def note(*args):
    record("note", args=args)


@task
@limited
def note_error(request, error, traceback):
    record("note", args=[request.id, type(error).__name__])


@task(bind=True)
@limited
def describe(self, *names):
    known = {**vars(self.request), **self.request.delivery_info}
    record(self.request.id, eta=self.request.eta)
    return [known.get(name) for name in names]


@task(bind=True, track_started=True)
@limited
def block(self, name):
    record(name)
    wait_for_file(name)


@signals.task_postrun.connect(weak=False)
def note_the_end(task, task_id, state, **_):
    if state == "RETRY":
        is_first(f"{task_id}.{task.request.retries}")


def after_the_last_try(request):
    # Celery sends a retry before it stores RETRY, which can so overwrite a quick result.
    if request.retries:
        wait_for_file(f"{request.id}.{request.retries - 1}")


@task(bind=True, max_retries=2, default_retry_delay=0)
@limited
def flaky(self, failures):
    after_the_last_try(self.request)
    if self.request.retries < failures:
        raise self.retry(exc=KeyError("again"))
    return self.request.retries, self.request.delivery_info["priority"], self.request.get("tenant")


@task(bind=True, autoretry_for=(KeyError,), max_retries=2, default_retry_delay=0)
@limited
def auto_flaky(self, failures):
    after_the_last_try(self.request)
    if self.request.retries < failures:
        raise KeyError("again")
    return self.request.retries


@task(bind=True)
@limited
def replaced(self, x, by):
    canvases = {"task": add.s(x, 1), "chain": add.s(x, 1) | add.s(1), "group": group(add.s(x, 1))}
    return self.replace(canvases[by])


@task(bind=True)
@limited
def ignore(self):
    self.update_state(state="SKIPPED", meta={"why": "mood"})
    raise Ignore


@task(bind=True, acks_late=True)
@limited
def reject(self, requeue):
    if not self.request.delivery_info["redelivered"]:
        record("note", args=[self.request.id])
        raise Reject("not now", requeue=requeue)
    return "redelivered"


@task(acks_late=True)
@limited
def late(x):
    return 1 / x


@task
@limited
def overrun():
    try:
        wait_for_file("never")
    except SoftTimeLimitExceeded:
        return "soft"


class WatchedRequest(Request):
    def on_accepted(self, *args):
        record(f"request {self.id}", hook="on_accepted")
        super().on_accepted(*args)
        is_first(f"{self.id}.accepted")

    def on_failure(self, *args, **kwargs):
        record(f"request {self.id}", hook="on_failure")
        super().on_failure(*args, **kwargs)


@task(bind=True, Request=WatchedRequest)
@limited
def die(self):
    # Until the pool has heard of a job's start, it may just send the job to another child.
    wait_for_file(f"{self.request.id}.accepted")
    os.kill(os.getpid(), 9)


@task(bind=True, Request=WatchedRequest, acks_late=True, reject_on_worker_lost=True)
@limited
def die_once(self, name):
    if is_first(name):
        wait_for_file(f"{self.request.id}.accepted")
        os.kill(os.getpid(), 9)
    return "survived"


class Base(Task):
    Request = WatchedRequest

    def __call__(self, *args, **kwargs):
        record(self.request.id, hook="__call__")
        return super().__call__(*args, **kwargs)

    def before_start(self, task_id, *_):
        record(task_id, hook="before_start")

    def on_success(self, value, task_id, *_):
        record(task_id, hook="on_success")

    def on_failure(self, error, task_id, *_):
        record(task_id, hook="on_failure")

    def after_return(self, state, value, task_id, *_):
        record(task_id, hook="after_return")


@task(base=Base)
@limited
def based(x):
    return 1 / x


class Doubler(Task):
    name = "doubler"

    @limited
    def run(self, x):
        return 2 * x


doubler = app.register_task(Doubler())

long_ago = datetime.now(timezone.utc) - timedelta(days=2)
app.conf.beat_schedule = {
    "daily": dict(task="note", args=["beat"], schedule=timedelta(days=1), last_run_at=long_ago)
}
"""
