from harness.processes import wait_for
from tests.docs.stand_in import reply

PUBLISH = """
    import proj
    from ledger_tasks import publish

    for account in "acme", "globex":
        publish(account, [{"id": n} for n in range(8)])
"""


def test_events_keep_their_order_through_an_outage_of_one_account(site, provider):
    def sent(account):
        return [call.json["id"] for call in provider.calls if call.path == f"/{account}"]

    def down_from_the_fourth(call):
        return reply(status=503 if call.path == "/acme" and call.json["id"] == 3 else 200)

    provider.answer = down_from_the_fourth
    site.run(PUBLISH)
    wait_for(lambda: len(sent("globex")) == 8, "the other account's events")
    wait_for(lambda: sent("acme").count(3) >= 2, "a second try")
    assert max(sent("acme")) == 3

    provider.answer = lambda call: reply()
    site.throttler.resume("ledger", key="acme")
    wait_for(lambda: 7 in sent("acme"), "the last event")
    assert sent("globex") == list(range(8))
    assert sent("acme") == [0, 1, 2, *[3] * sent("acme").count(3), 4, 5, 6, 7]
