"""The HTTP adapters on real workers, by themselves and under the real `openai` SDK."""

from contextlib import closing

import pytest

from harness.processes import wait_for
from tests.docs.stand_in import StandIn, reply
from throttle import RateLimited

MACHINES = ["one"]
TASKS = """
import asyncio
import httpx2, openai, requests
from throttle.http import HttpxTransport, RequestsAdapter

api = TokenBucket("1/day", burst=3, key="key", name="api")
session = requests.Session()
session.trust_env = False
session.mount("http://", RequestsAdapter(api))

@task
@throttled(api)
def fetch(key, url, count=1):
    return [session.get(url).status_code for _ in range(count)]

region = AnyOf("us", "eu", in_order=True)
regional = TokenBucket("1/day", burst=9, key=region, name="regional")
overall = TokenBucket("1/day", burst=9, name="overall")

@task
@throttled(regional, overall)
def fetch_anywhere(url, is_async):
    transport, url = HttpxTransport(regional, overall), f"{url}/{region.chosen}"
    if is_async:
        asyncio.run(httpx2.AsyncClient(transport=transport).get(url))
    else:
        httpx2.Client(transport=transport).get(url)
    return region.chosen, current_job().deliveries

tokens = TokenBucket("1/day", burst=20, cost="n", name="tokens")

@task
@throttled(tokens, batch=Batch(3, within="1h"))
def embed(n):
    for sent in range(20):
        try:
            tokens.spend(timeout=0)
        except RateLimited:
            return [sent] * len(n)

def ask(client):
    return client.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}])

@task(autoretry_for=(Exception,), default_retry_delay=0)
@throttled(api)
def complete(key, url, is_async):
    options = {"base_url": url, "api_key": "none", "max_retries": 5}
    transport = HttpxTransport(api)

    async def main():
        own = httpx2.AsyncClient(transport=transport)
        async with openai.AsyncOpenAI(http_client=own, **options) as client:
            return await ask(client)

    record(key, retries=complete.request.retries)
    if is_async:
        return asyncio.run(main()).id
    with openai.OpenAI(http_client=httpx2.Client(transport=transport), **options) as client:
        return ask(client).id
"""
LATER = reply({"error": {"message": "Later."}}, 429, {"Retry-After": "3600"})
ANSWER = reply({"id": "answer", "choices": []}, headers={"Content-Type": "application/json"})


@pytest.fixture
def provider():
    with closing(StandIn()) as server:
        yield server


def wait_held(fleet, sent, reason):
    def is_held():
        return (why := fleet.throttler.explain(sent.id)) and why.reason == reason

    wait_for(is_held, f"a job held as {reason}", 120)


def go_on(fleet, key):
    fleet.throttler.resume("api", key=key)
    fleet.throttler.reset("api", key=key)


def test_a_job_that_makes_one_call_spends_one_permit(fleet, provider):
    sent = [fleet.module.fetch.delay("once", provider.url) for _ in range(4)]
    assert [each.get(timeout=120) for each in sent[:3]] == [[200]] * 3
    wait_held(fleet, sent[3], "limit")
    assert len(provider.calls) == 3


def test_a_call_that_has_succeeded_is_not_repeated(fleet, provider):
    provider.next_replies = [reply(), LATER]
    with pytest.raises(RateLimited):
        fleet.module.fetch.delay("twice", provider.url, 2).get(timeout=120)
    assert len(provider.calls) == 2


@pytest.mark.parametrize("is_async", [False, True])
def test_a_long_429_under_the_sdk_defers_the_job(fleet, provider, is_async):
    provider.next_replies, key = [LATER, ANSWER], f"deferred{is_async}"
    sent = fleet.module.complete.delay(key, provider.url, is_async)
    provider.wait_calls(1)
    wait_held(fleet, sent, "paused")
    assert len(provider.calls) == 1
    go_on(fleet, key)
    assert sent.get(timeout=120) == "answer"
    assert [each.retries for each in fleet.records(key)] == [0, 0]


@pytest.mark.parametrize("is_async", [False, True])
def test_the_sdks_own_retries_do_not_get_past_the_limit(fleet, provider, is_async):
    provider.answer = lambda call: reply(status=500, headers={"retry-after-ms": "1"})
    fleet.module.complete.delay(key := f"retried{is_async}", provider.url, is_async)
    wait_for(
        lambda: any(each.key == key and each.held for each in fleet.throttler.keys("api")),
        "its Celery retry was held",
        120,
    )
    assert len(provider.calls) == 3


@pytest.mark.parametrize("is_async", [False, True])
def test_a_job_that_one_key_refuses_goes_on_under_another(fleet, provider, is_async):
    provider.next_replies = [reply(status=429, headers={"Retry-After": "9"})]
    sent = fleet.module.fetch_anywhere.delay(provider.url, is_async)
    assert sent.get(timeout=120) == ["eu", 1]
    assert len(provider.calls) == 2
    assert not fleet.throttler.status("overall")[0].pauses
    fleet.throttler.resume("regional", keys=True)
    fleet.throttler.reset("regional")


def test_a_batch_spends_what_all_its_jobs_cost(fleet):
    sent = [fleet.module.embed.delay(n) for n in (1, 2, 3)]
    assert [each.get(timeout=120) for each in sent] == [3] * 3
