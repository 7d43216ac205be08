from harness.processes import wait_for
from tests.docs.reader import finish
from tests.docs.stand_in import reply

DELIVER = "webhook_tasks.deliver"


def test_a_host_in_trouble_slows_only_itself_and_loses_nothing(site, provider, second_host):
    second_host.answer = lambda call: reply(status=503)
    stuck = [site.send(DELIVER, second_host.url, {"id": n}) for n in range(3)]

    def slowed():
        keys = site.throttler.keys("webhooks", match=second_host.host)
        return keys and keys[0].limit_source == "adapted" and float(keys[0].limit[:-2]) < 12

    wait_for(slowed, "a lower limit for the host in trouble")
    assert not site.throttler.status("webhooks-total")[0].pauses

    provider.next_replies = [reply(status=500)]
    assert finish([site.send(DELIVER, provider.url, {"id": n}) for n in range(10)]) == [200] * 10
    assert len(provider.calls) == 11

    second_host.answer = lambda call: reply()
    assert finish(stuck) == [200] * 3


def test_an_event_that_a_host_rejects_is_kept_and_can_be_sent_again(site, provider):
    provider.next_replies = [reply(status=404)]
    site.send(DELIVER, provider.url, {"id": 1})
    [job] = wait_for(lambda: site.throttler.failed("webhooks", key=provider.host), "a failed job")
    assert (job.reason, "HTTP 404" in job.error) == ("rejected", True)
    assert site.throttler.replay("webhooks", key=provider.host) == 1
    wait_for(lambda: len(provider.calls) == 2, "the second call")
