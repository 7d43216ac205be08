"""Jobs that make many calls, on real workers: `spend`, checkpoints and giving the slot back."""

import signal
import time

import pytest

from harness.processes import wait_for
from throttle import InvalidJob, RateLimited, TooManyDeliveries

MACHINES = ["one"]
TASKS = """

crm = LeakyBucket("50/s", key="account", name="crm")

@task
@throttled(crm)
def sync(account, pages, refuse_every=0):
    page = checkpoint.get(1)
    while page <= pages:
        crm.spend()
        with open(f"calls-{account}", "a") as calls:
            calls.write(".")
            if refuse_every and calls.tell() % refuse_every == 0:
                raise RetryAfter(0.01)
        record(account, page=page, deliveries=current_job().deliveries)
        checkpoint.save(page := page + 1)
    return page

@task
def ordinary():
    record("ordinary")

def scarce(name, **options):
    return TokenBucket("1/day", burst=3, key="key", name=name, **options)

counted = scarce("counted")

@task
@throttled(counted)
def calls(key, count, setup=0, saves=False, hides=""):
    time.sleep(setup)
    for n in range(checkpoint.get(0), count):
        try:
            counted.spend()
        except BaseException as error:
            if hides == "wraps":
                raise OSError from error
            if hides == "swallows":
                return "too soon"
            raise
        record(key, n=n)
        if saves:
            checkpoint.save(n + 1)
    return "done"

beside = scarce("beside")

@task
@throttled(counted, beside)
def costly(key, cost):
    record(key)
    wait_for_file(key)
    try:
        counted.spend(cost)
    finally:
        beside.spend()
        record("called beside")
    return "done"

@task(bind=True, autoretry_for=(OSError,), default_retry_delay=0, max_retries=9)
@throttled("100/s")
def retrying(self):
    seen = checkpoint.get([])
    if len(seen) == 4:
        heir.apply_async(headers=self.request.headers)
        return seen
    if self.request.retries != 3:
        checkpoint.save([*seen, f"é{self.request.retries}"])
    if len(seen) == 0:
        raise RetryAfter(0.01)
    if len(seen) == 1:
        raise OSError
    raise self.retry(headers={"other": 1}, countdown=0)

@task
@throttled("100/s")
def heir():
    record("heir", seen=checkpoint.get("nothing"))
    checkpoint.save("mine")

@task
@throttled("100/s")
def calling():
    checkpoint.save(None)
    return [inner(), inner.apply().result, checkpoint.get("nothing")]

@task
@throttled("100/s")
def inner():
    checkpoint.save("inner")
    return checkpoint.get("nothing")

@task
@throttled("100/s")
def stuck():
    checkpoint.save("same")
    raise RetryAfter(0.001, max_deliveries=3)

@task
@throttled("100/s")
def mistaken():
    crm.spend()

@task(acks_late=True, reject_on_worker_lost=True)
@throttled("100/s")
def crashing():
    if checkpoint.get() is None:
        checkpoint.save({"page": 9})
        os._exit(1)
    return checkpoint.get()

@task
@throttled("100/s")
def dying():
    if checkpoint.get() is None:
        checkpoint.save("saved")
        raise RetryAfter(0.001)
    if not os.path.exists("mended"):
        raise RetryAfter(0.001, max_deliveries=1)
    return checkpoint.get()

@task
@throttled(counted, batch=Batch(2, within="1h"))
def batched(key):
    record(key[0])
    wait_for_file(key[0])
    counted.spend(3)

uneven = TokenBucket(
    "100/s", burst=30, key=AnyOf("small", "large", in_order=True), limits={"small": ("100/s", 5)}
)

@task
@throttled(uneven, batch=Batch(4, within="1h"))
def outgrowing(n):
    uneven.spend(10 * len(n))
    return [[*current_job().keys.values(), len(n)]] * len(n)

narrow = TokenBucket("100/s", burst=20)

@task
@throttled(narrow, batch=Batch(4, within="1h"))
def too_large(cost):
    narrow.spend(sum(cost))
    return [len(cost)] * len(cost)

@task
@throttled("100/s")
def forgotten():
    if checkpoint.get() is None:
        record("forgotten")
        wait_for_file("forgotten")
        checkpoint.save("only here")
        raise RetryAfter(0.001)
    return checkpoint.get()

regions = TokenBucket("1/day", burst=3, key=AnyOf("us", "eu"), name="regions")
machines = TokenBucket("1/day", burst=3, key=Host(), name="machines")
first = {"burst": 3, "key": lambda key: key[0]}
sharded = TokenBucket("1/day", name="sharded", shard=Shard("far", ways=3), **first)
changing = TokenBucket("1/day", name="changing", **first)

def exhaust(rule):
    def body(key):
        key[0] = "changed"
        for count in range(5):
            try:
                rule.spend()
            except RateLimited as error:
                return count, f"'{current_job().keys[rule.name]}'" in str(error)

    app.task(name=rule.name + "-task", shared=False)(throttled(rule)(body))

for rule in regions, machines, sharded, changing:
    exhaust(rule)
"""


def result(sent):
    return sent.get(timeout=120)


def pages(fleet, account):
    return [each.page for each in fleet.records(account)]


def wait_held(fleet, sent):
    wait_for(lambda: fleet.throttler.explain(sent.id), "the job went back")


def refill(fleet, key):
    fleet.throttler.reset("counted", key=key)


def test_a_sync_with_a_429_on_every_7th_call_fetches_each_page_once(fleet):
    before = fleet.throttler.status("crm")[0].totals["started"]
    began, sent = time.time(), fleet.module.sync.delay("long", 200, refuse_every=7)
    assert result(sent) == 201
    records = fleet.records("long")
    assert pages(fleet, "long") == list(range(1, 201))
    assert records[-1].time - began >= 232 / 50
    assert max(each.deliveries for each in records) < 10
    assert fleet.throttler.status("crm")[0].totals["started"] - before >= 233


def test_eight_syncs_on_two_slots_take_turns_with_an_ordinary_task(fleet):
    accounts = [f"account{n}" for n in range(8)]
    sent = [fleet.module.sync.delay(account, 10**9) for account in accounts]
    for account in accounts:
        fleet.wait_records(2, account)
    fleet.module.ordinary.delay()
    fleet.wait_records(1, "ordinary")
    fleet.throttler.pause("crm")
    wait_for(lambda: fleet.held("crm") == 8, "all of them had gone back")
    assert fleet.throttler.purge("crm") == len(sent)
    fleet.throttler.resume("crm")
    for account in accounts:
        assert (found := pages(fleet, account)) == list(range(1, len(found) + 1))


@pytest.mark.parametrize("setup", [0, 0.2])
def test_the_jobs_own_permit_pays_for_its_first_call(fleet, setup):
    assert result(fleet.module.calls.delay(f"own{setup}", 3, setup)) == "done"


def test_without_a_checkpoint_no_call_is_repeated(fleet):
    with pytest.raises(RateLimited, match="counted"):
        result(fleet.module.calls.delay("plain", 4))
    assert [each.n for each in fleet.records("plain")] == [0, 1, 2]


@pytest.mark.parametrize("hides", ["", "wraps", "swallows"])
def test_with_a_checkpoint_it_goes_back_and_pauses_nothing(fleet, hides):
    sent = fleet.module.calls.delay(key := f"saves{hides}", 5, saves=True, hides=hides)
    fleet.wait_records(3, key)
    wait_held(fleet, sent)
    assert fleet.throttler.explain(sent.id).reason == "limit"
    assert fleet.throttler.status("counted")[0].pauses == []
    refill(fleet, key)
    assert result(sent) == "done"
    assert [each.n for each in fleet.records(key)] == [0, 1, 2, 3, 4]


def test_a_job_that_has_made_no_call_waits_in_its_line_for_the_whole_cost(fleet):
    sent = fleet.module.costly.delay("costly", 3)
    fleet.wait_records(1, "costly")
    with fleet.throttler.acquire(fleet.module.counted, arguments={"key": "costly"}):
        fleet.touch("costly")
    wait_for(lambda: (why := fleet.throttler.explain(sent.id)) and why.reason == "limit", "held")
    refill(fleet, "costly")
    assert result(sent) == "done"
    assert (len(fleet.records("costly")), len(fleet.records("called beside"))) == (2, 1)


def test_a_batch_goes_back_whole_until_its_cost_fits(fleet):
    sent = [fleet.module.batched.delay("batched") for _ in range(2)]
    fleet.wait_records(1, "batched")
    with fleet.throttler.acquire(fleet.module.counted, arguments={"key": "batched"}):
        fleet.touch("batched")
    for each in sent:
        wait_held(fleet, each)
        assert fleet.throttler.explain(each.id).reason != "countdown"
    assert len(fleet.records("batched")) == 1
    refill(fleet, "batched")
    assert [result(each) for each in sent] == [None, None]
    assert len(fleet.records("batched")) == 2


def test_a_batch_whose_spend_outgrows_every_key_is_halved_and_gets_one_that_fits(fleet):
    sent = [fleet.module.outgrowing.delay(n) for n in range(4)]
    assert [result(each) for each in sent] == [["large", 2]] * 4


def test_a_batch_whose_spend_outgrows_the_burst_is_halved_until_a_lone_job_fails(fleet):
    fleet.throttler.pause("too_large")
    *small, large = [fleet.module.too_large.delay(cost) for cost in (10, 10, 10, 21)]
    fleet.wait_held("too_large", 4)
    fleet.throttler.resume("too_large")
    assert [result(each) for each in small] == [2, 2, 1]
    with pytest.raises(InvalidJob, match="can never pass"):
        result(large)


def test_a_checkpoint_follows_retries_and_no_other_task(fleet):
    assert result(fleet.module.retrying.delay()) == ["é0", "é0", "é1", "é2"]
    assert fleet.wait_records(1, "heir")[0].seen == "nothing"


def test_a_direct_call_has_no_checkpoint(fleet):
    assert result(fleet.module.calling.delay()) == ["nothing", "nothing", None]


def test_saving_the_same_checkpoint_is_no_progress(fleet):
    with pytest.raises(TooManyDeliveries):
        result(fleet.module.stuck.delay())


def test_a_rule_that_the_job_lacks_is_an_error(fleet):
    with pytest.raises(Exception, match="Add the rule to the task's @throttled"):
        result(fleet.module.mistaken.delay())


def test_a_checkpoint_outlives_a_crash(fleet):
    sent = fleet.module.crashing.delay()
    wait_for(sent.successful, "the job had run again", 120)
    assert sent.result == {"page": 9}


@pytest.mark.parametrize("rule", ["regions", "machines", "sharded", "changing"])
def test_it_spends_under_the_key_that_the_job_was_given(fleet, rule):
    assert result(fleet.app.tasks[f"{rule}-task"].delay(["ann"])) == [3, True]


def test_a_checkpoint_outlives_the_loss_of_its_lease(fleet, shared_redis):
    sent = fleet.module.forgotten.delay()
    fleet.wait_records(1, "forgotten")
    client = shared_redis.client

    def started():
        leases = client.scan_iter(f"{fleet.id}:*leases:*")
        return [key for key in leases if any(x.startswith(b"!") for x in client.hkeys(key))]

    client.delete(*wait_for(started, "the store had heard of its start"))
    fleet.touch("forgotten")
    assert result(sent) == "only here"
    assert len(fleet.records("forgotten")) == 1


SLOW = """
crm = LeakyBucket("1/h", name="crm")

@task
@throttled(crm)
def sync():
    if checkpoint.get() is None:
        checkpoint.save(2)
        raise RetryAfter(0.001, rule="none")
    record("resumed", at=checkpoint.get())
    wait_for_file("go")
    crm.spend(timeout=None)
    crm.spend(timeout=None)
"""


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_a_warm_shutdown_does_not_wait_for_a_spend(project, pool):
    tasks = project.define(SLOW)
    project.throttler.override("crm", "100/s")
    worker = project.worker(pool=pool, concurrency=1)
    tasks.sync.delay()
    project.wait_records(1, "resumed")
    project.throttler.pause("crm")
    project.throttler.clear_override("crm")
    project.touch("go")
    wait_for(lambda: project.throttler.status("crm")[0].callers == 1, "it waited in spend")
    worker.popen.send_signal(signal.SIGTERM)
    assert worker.popen.wait(60) == 0
    status = project.throttler.status("crm")[0]
    assert (status.held, status.callers) == (1, 0)
    project.throttler.override("crm", "100/s")
    project.throttler.resume("crm")
    project.worker(pool="solo")
    assert [each.at for each in project.wait_records(2, "resumed")] == [2, 2]
