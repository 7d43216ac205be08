import pytest

from tests.docs.reader import finish
from tests.docs.stand_in import reply
from throttle import InvalidJob

TRANSLATE = "region_tasks.translate"


def test_jobs_go_round_a_region_that_is_down_and_one_that_is_too_small(site, provider):
    down = reply(status=503, headers={"Retry-After": "600"})
    provider.answer = lambda call: down if call.path == "/eu" else reply({"text": call.path})
    results = finish([site.send(TRANSLATE, "ann", "short") for _ in range(6)])
    assert set(results) == {"/us", "/ap"}
    assert [key.key for key in site.throttler.keys("translate-calls") if key.paused] == ["eu"]

    assert finish([site.send(TRANSLATE, "ann", "x" * 10_001) for _ in range(2)]) == ["/us"] * 2
    with pytest.raises(InvalidJob, match="at most 50000"):
        finish([site.send(TRANSLATE, "ann", "x" * 50_001)])

    site.throttler.resume(TRANSLATE, key="eu")
    site.throttler.pause(TRANSLATE, key="us")
    provider.answer = lambda call: reply({"text": call.path})
    assert finish([site.send(TRANSLATE, "ann", "x" * 10_001)]) == ["/eu"]
