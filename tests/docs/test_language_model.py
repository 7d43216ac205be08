import time

import pytest

from harness.processes import wait_for
from tests.docs.reader import finish
from tests.docs.stand_in import reply
from throttle import InvalidJob

COMPLETE = "llm_tasks.complete"


def using(tokens, headers=None):
    body = {"choices": [{"message": {"content": "Hello"}}], "usage": {"total_tokens": tokens}}
    return lambda call: reply(body, headers=headers)


def test_requests_and_tokens(site, provider):
    """One story, since every job spends the same two limits."""
    provider.answer = using(10)
    provider.next_replies = [reply(status=429, headers={"Retry-After": "600"})]
    results = [site.send(COMPLETE, "ann", "batch")]
    wait_for(lambda: site.throttler.status("llm-requests")[0].paused, "the 429's pause")

    # Only one of these fits in a minute, unless each is settled.
    results += [site.send(COMPLETE, "ann", "batch", max_tokens=20_000) for _ in range(11)]
    results += [site.send(COMPLETE, "bob", "question", max_tokens=20_000)]
    wait_for(lambda: site.throttler.status("llm-tokens")[0].held == 13, "13 held jobs")
    began = time.time()
    site.throttler.resume(COMPLETE)
    assert finish(results) == ["Hello"] * 13
    calls = provider.calls[1:]
    assert calls[-1].time - began >= 12 * 60 / 500 - 0.02
    assert [call.json["messages"][0]["content"] for call in calls].index("question") <= 3
    assert (calls[0].path, calls[0].headers["Authorization"]) == (
        "/chat/completions",
        "Bearer llm-key",
    )

    with pytest.raises(InvalidJob, match="llm-tokens"):
        finish([site.send(COMPLETE, "ann", "word" * 30_000)])

    calls = len(provider.calls)
    provider.next_replies = [reply({"error": {"code": "insufficient_quota"}}, 429)]
    with pytest.raises(Exception, match="429 Client Error"):
        finish([site.send(COMPLETE, "ann", "with no credit", max_tokens=1)])
    assert len(provider.calls) == calls + 1

    too_large = "Request too large on tokens per min (TPM): Limit 30000, Requested 30601."
    error = {"message": too_large, "type": "tokens", "code": "rate_limit_exceeded"}
    provider.next_replies = [reply({"error": error}, 429)]
    with pytest.raises(Exception, match="429 Client Error"):
        finish([site.send(COMPLETE, "ann", "underestimated", max_tokens=25_000)])
    assert not any(each.paused for each in site.throttler.status(COMPLETE))
    began = time.time()
    assert finish([site.send(COMPLETE, "bob", "question", max_tokens=25_000)]) == ["Hello"]
    assert time.time() - began < 50  # It did not wait for Ann's tokens to leave the window.

    for quota in "requests", "tokens":
        spent = {f"x-ratelimit-remaining-{quota}": 0, f"x-ratelimit-reset-{quota}": "6m0s"}
        provider.answer = using(10, spent)
        finish([site.send(COMPLETE, "ann", "the last that is left")])
        waiting = site.send(COMPLETE, "ann", "one more")
        assert site.wait_blocked(waiting, f"llm-{quota}").starts_in > 120
        site.throttler.cancel(waiting.id)
        site.throttler.reset(f"llm-{quota}")

    provider.answer = using(29_000)
    finish([site.send(COMPLETE, "ann", "dearer than it looks")])
    site.wait_blocked(site.send(COMPLETE, "ann", "next", max_tokens=2000), "llm-tokens")
    assert site.throttler.purge(COMPLETE) == 1
