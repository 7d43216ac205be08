import time

from harness.processes import wait_for
from tests.docs.reader import finish
from tests.docs.stand_in import reply


def refusal(message):
    return reply({"message": message}, 429, {"x-amzn-ErrorType": "TooManyRequestsException"})


def test_by_second_and_by_day(site, provider):
    """One story, since every job spends the same two limits."""

    def send(recipients):
        to = [f"to{n}@example.com" for n in range(recipients)]
        return site.send("ses_tasks.send_email", "me@example.com", to, "Hello", "Text")

    provider.answer = lambda call: reply({"MessageId": "sent"})
    began = time.time()
    assert finish([send(2)]) + finish([send(1)]) == ["sent", "sent"]
    assert provider.calls[1].time - began >= 2
    assert provider.calls[1].json["Destination"] == {"ToAddresses": ["to0@example.com"]}

    site.throttler.override("ses-second", "1000/s")
    provider.next_replies = [
        refusal("Maximum sending rate exceeded."),
        refusal("Daily message quota exceeded."),
    ]
    refused = send(1)

    def long_pauses():
        return [p for p in site.throttler.status("ses-day")[0].pauses if 500 < p.remaining <= 600]

    wait_for(long_pauses, "a pause of ten minutes")
    assert len(provider.calls) == 4  # boto3 has not retried by itself.
    site.throttler.resume("ses_tasks.send_email")
    finish([refused])

    finish([send(50), send(50), send(50), send(44)])  # With the 6 above, these make 200.
    assert site.wait_blocked(send(1), "ses-day").starts_in > 23 * 3600
    assert len(provider.calls) == 9
