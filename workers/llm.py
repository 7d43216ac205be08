"""A language-model API, which limits both requests and tokens a minute."""

from throttle import LeakyBucket, RetryAfter, SlidingLog, TokenBucket, throttled
from workers.app import app
from workers.client import TooManyRequests, post

# mypy: allow-untyped-decorators


def most_tokens(prompt: str, max_tokens: int) -> int:
    """The reply's length is not known until it is written, so reserve for the longest."""
    return len(prompt) // 4 + max_tokens


requests = LeakyBucket("300/min", name="llm-requests")
tokens = TokenBucket("30000/min", burst=30_000, name="llm-tokens", cost=most_tokens)
# Our own policy: no user takes the whole allowance.
per_user = SlidingLog("20/10s", name="llm-per-user", key="user")


@app.task(autoretry_for=[ConnectionError], retry_backoff=True)
@throttled(requests, tokens, per_user)
def complete(user: str, prompt: str, max_tokens: int = 1000) -> str:
    try:
        reply = post("/complete", account="llm", prompt=prompt, max_tokens=max_tokens)
    except TooManyRequests as refusal:
        raise RetryAfter(refusal.retry_after) from None
    tokens.settle(reply["usage"]["total_tokens"])  # What was not used goes to the next jobs.
    return str(reply["text"])
