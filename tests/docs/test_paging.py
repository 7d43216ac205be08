from tests.docs.reader import finish
from tests.docs.stand_in import reply


def test_a_sync_goes_on_from_its_cursor(site, provider):
    pages = [reply({"contacts": [], "next": cursor}) for cursor in ("b", "c", None)]
    provider.next_replies = [pages[0], reply(status=429, headers={"Retry-After": "600"})]
    provider.next_replies += [pages[1], reply(status=500), pages[2]]
    sync = site.send("paging_tasks.sync_contacts", "acme")
    site.wait_blocked(sync, "crm-pages", "paused")
    site.throttler.resume("crm-pages", key="acme")
    finish([sync])
    cursors = [call.path.removeprefix("/acme/contacts?cursor=") for call in provider.calls]
    assert cursors == ["first", "b", "b", "c", "c"]


def test_a_sync_outlasts_more_errors_than_celery_would_retry(site, provider):
    for cursor in ("b", "c", "d", None):
        provider.next_replies += [reply(status=503), reply({"contacts": [], "next": cursor})]
    finish([site.send("paging_tasks.sync_contacts", "beta")])
    assert len(provider.calls) == 8
