"""The HTTP adapters outside a job, where each request is an `acquire`."""

import asyncio
import gc
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import httpx2
import pytest
import requests

from harness.processes import wait_for
from tests.docs.stand_in import StandIn, reply
from throttle import AnyOf, Concurrency, InvalidJob, InvalidRule, RateLimited, SlidingLog, throttled
from throttle.http import HttpxTransport, RequestsAdapter
from throttle.testing import Feedback, recorded

BRIEFLY = reply(status=429, headers={"retry-after-ms": "30"})


@pytest.fixture(scope="module")
def stand_in():
    with closing(StandIn()) as server:
        yield server


@pytest.fixture
def provider(stand_in):
    stand_in.reset()
    return stand_in


@pytest.fixture
def throttler(project):
    project.define("")
    return project.throttler


def session(*rules, **options):
    made = requests.Session()
    made.trust_env = False
    made.mount("http://", RequestsAdapter(*rules, **options))
    return made


def through_requests(*rules, **options):
    made = session(*rules, **options)
    return lambda url, body=None, **more: made.post(url, data=body, **more)


def through_httpx(*rules, **options):
    client = httpx.Client(transport=HttpxTransport(*rules, **options))
    return lambda url, body=None, **more: client.post(url, content=body, **more)


def through_async_httpx2(*rules, **options):
    async def stream(parts):
        for part in parts:
            yield part

    async def post(url, body=None, **more):
        content = body if isinstance(body, bytes | None) else stream(body)
        async with httpx2.AsyncClient(transport=HttpxTransport(*rules, **options)) as client:
            return await client.post(url, content=content, **more)

    return lambda *args, **more: asyncio.run(post(*args, **more))


@pytest.fixture(params=[through_requests, through_httpx, through_async_httpx2])
def through(request, throttler):
    return request.param


def daily(count=3, **options):
    return SlidingLog(f"{count}/day", **{"name": "api", **options})


def test_each_request_spends_under_its_own_key(through, provider, throttler):
    seen = []

    def key(url, host, method):
        seen.append((url, host, method))
        return url

    post = through(daily(2, key=key), Concurrency(1, name="slots"))
    for path in "aab":
        assert post(f"http://ann:secret@{provider.host}/{path}").status_code == 200
    with pytest.raises(RateLimited):
        post(f"{provider.url}/a")
    assert len(provider.calls) == 3
    assert seen[0] == (f"{provider.url}/a", "127.0.0.1", "POST")
    assert throttler.status("slots")[0].running == 0


def test_a_request_is_charged_to_the_key_that_its_sender_sees(through, provider, throttler):
    region = AnyOf("us", "eu")
    post = through(daily(1, key=region))
    post(f"{provider.url}/{region.chosen}")
    with pytest.raises(RateLimited):
        post(f"{provider.url}/{region.chosen}")


def test_a_refusal_under_a_pool_pauses_no_other_rule(through, provider, throttler):
    post = through(daily(key=AnyOf("us", "eu")), daily(name="overall"), retries=0)
    provider.next_replies = [reply(status=429, headers={"Retry-After": "3600"})]
    assert post(provider.url).status_code == 429
    assert [each.key for each in throttler.keys("api") if each.paused] == ["us"]
    assert not throttler.status("overall")[0].pauses


def test_a_selector_for_a_jobs_argument_is_told_that_there_is_no_job(throttler, provider):
    with pytest.raises(InvalidJob, match=r"'account'.* see only url, host and method"):
        session(daily(key="account")).get(provider.url)


def test_a_refusal_is_waited_out_and_at_last_returned(through, provider):
    post = through(daily(100), retries=2)
    provider.next_replies = [BRIEFLY, reply(status=503, headers={"Retry-After": "0.03"})]
    assert post(provider.url, b"[1]").status_code == 200
    assert [call.json for call in provider.calls] == [[1]] * 3
    assert provider.calls[2].time - provider.calls[0].time >= 0.06
    provider.next_replies = [reply(status=503), *[BRIEFLY] * 3]
    assert [post(provider.url).status_code for _ in range(2)] == [503, 429]
    assert len(provider.calls) == 7


def test_a_long_refusal_pauses_everyone(through, provider, throttler):
    provider.next_replies = [reply(status=429, headers={"Retry-After": "600"})]
    with pytest.raises(RateLimited) as refusal:
        through(daily())(provider.url)
    assert refusal.value.retry_after > 400
    assert throttler.status("api")[0].paused


@pytest.mark.parametrize("library", [through_httpx, through_async_httpx2])
def test_httpx_does_not_send_a_stream_again(library, throttler, provider):
    provider.next_replies = [reply(status=429, headers={"Retry-After": "600"})]
    sent = library(daily())(provider.url, iter([b"[1", b"]"]), headers={"Content-Length": "3"})
    assert (sent.status_code, [call.json for call in provider.calls]) == (429, [[1]])
    assert throttler.status("api")[0].paused


def test_requests_sends_again_only_what_it_can_rewind(throttler, provider):
    class Stream:
        def __len__(self):
            return 3

        read = io.BytesIO(b"[2]").read

    post, file = through_requests(daily()), io.BytesIO(b"skipped[1]")
    file.seek(7)
    provider.next_replies = [BRIEFLY, reply(), BRIEFLY]
    assert [post(provider.url, body).status_code for body in (file, Stream())] == [200, 429]
    assert [call.json for call in provider.calls] == [[1], [1], [2]]


@pytest.mark.parametrize(
    ("follow", "stopped"), [(True, {"calls"}), (False, set()), ({"tokens": "tokens"}, {"tokens"})]
)
def test_it_follows_the_reply(throttler, provider, follow, stopped, caplog):
    rules = daily(name="calls"), daily(100, name="tokens", cost=2)
    spent = {f"x-ratelimit-remaining-{unit}": 0 for unit in ("requests", "tokens")}
    provider.next_replies = [reply(), reply(headers=spent)]
    post = through_requests(*rules, follow=follow)
    post(provider.url)
    assert ("nothing to follow" in caplog.text) == isinstance(follow, dict)
    post(provider.url)
    assert {each.name for each in throttler.status() if each.quota} == stopped


def test_in_a_block_it_spends_the_blocks_permit(through, provider, throttler):
    api, slots = daily(2, key="user"), Concurrency(1, name="slots")
    post = through(api, slots, daily(name="other"))
    with throttler.acquire(api, slots, arguments={"user": "ann"}):
        post(provider.url), post(provider.url)
        with pytest.raises(RateLimited, match="ann"):
            post(provider.url)
    assert len(provider.calls) == 2


def test_a_concurrency_permit_lasts_until_the_body_is_read(project, provider):
    project.define("", throttle_lease=2)
    slots = Concurrency(1, name="slots")
    provider.answer = lambda call: reply("text")

    def running():
        return project.throttler.status("slots")[0].running

    streamed = session(slots).get(provider.url, stream=True)
    assert (running(), streamed.text, running()) == (1, "text", 0)
    with httpx.Client(transport=HttpxTransport(slots)) as client:
        with client.stream("GET", provider.url):
            assert running() == 1
        assert running() == 0
        client.send(client.build_request("GET", provider.url), stream=True)  # It is never closed.
        gc.collect()
        wait_for(lambda: session(slots, timeout=None).get(provider.url), "the permit had lapsed")


def test_an_error_gives_the_permit_back(throttler):
    def fail(request):
        raise httpx.ConnectError("down")

    post = through_httpx(Concurrency(1, name="slots"), transport=httpx.MockTransport(fail))
    for _ in range(2):
        with pytest.raises(httpx.ConnectError):
            post("http://127.0.0.1/")


def test_another_thread_finds_the_app(throttler, provider):
    with ThreadPoolExecutor() as threads:
        threads.submit(through_requests(daily()), provider.url).result()
    assert throttler.status("api")[0].totals["started"] == 1


def test_where_nothing_limits_it_only_sends(project, provider):
    project.define("")
    api, other = daily(1, key="account"), daily(1, name="other")
    post = through_requests(api, other, app=project.app)

    @project.app.task(shared=False)
    @throttled(api)
    def fetch(account):
        return post(provider.url).status_code

    provider.answer = lambda call: reply(status=429, headers={"X-RateLimit-Remaining": 0})
    with recorded() as calls:
        assert fetch("ann") == 429
    assert calls[:2] == [Feedback("spend", "api"), Feedback("acquire", "other", 1)]
    assert [each.call for each in calls[2:]] == ["follow"] * 2
    project.app.conf.throttle_enabled = False
    assert [fetch("ann"), post(provider.url).status_code] == [429, 429]
    assert len(provider.calls) == 3


@pytest.mark.parametrize("adapter", [RequestsAdapter, HttpxTransport])
def test_its_arguments_are_checked(adapter):
    for rules, options, words in [
        ([], {}, "from 1 to"),
        (["5/s"], {}, "takes rule objects"),
        ([daily()], {"retries": -1}, "retries"),
        ([daily()], {"timeout": "soon"}, "timeout"),
        ([daily()], {"app": "proj"}, "the Celery app"),
        ([daily()], {"follow": "tokens"}, "mapping from rule to quota"),
        ([daily()], {"follow": {"other": "tokens"}}, "none of its rate rules"),
        ([daily()], {"follow": {"api": True}}, "quota's name"),
    ]:
        with pytest.raises(InvalidRule, match=words):
            adapter(*rules, **options)


def test_the_libraries_are_no_dependencies():
    code = (
        "import sys, throttle.http; assert not {'requests', 'httpx', 'httpx2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
