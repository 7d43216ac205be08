import threading
import time

import pytest

from harness.processes import wait_for
from tests.docs.reader import finish
from tests.docs.stand_in import reply
from throttle import TooManyDeliveries

CRAWL, FETCH = "crawler_tasks.crawl", "crawler_tasks.fetch"


def test_robots_txt_is_obeyed(site, provider, second_host):
    provider.next_replies = [reply("User-agent: *\nCrawl-delay: 1.5\nDisallow: /private\n")]
    paths = ["/private", f"{second_host.url}/elsewhere", "/a", "/b"]
    began = time.time()
    finish([site.send(CRAWL, provider.url, paths)])
    calls = provider.wait_calls(3)
    assert sorted(call.path for call in calls) == ["/a", "/b", "/robots.txt"]
    assert calls[2].time - began >= 1 + 1.5
    assert calls[0].headers["User-Agent"] == "examplebot"
    assert site.throttler.status("crawl-pace")[0].held == 0
    assert second_host.calls == []
    site.throttler.clear_override("crawl-pace", key=provider.host)


def test_robots_txt_is_read_as_rfc_9309_says(site, provider):
    rules = (
        "\ufeffUser-agent: ExampleBot\nDisallow: /*.pdf$\nAllow: /shop\nDisallow: /shop/cart\n"
        "Disallow: /docs\nAllow: /docs/open\nDisallow: /tie\nAllow: /tie\nDisallow: /*?id=\n\n"
        "User-agent: *\nDisallow: /\n\nUser-agent: examplebot\nDisallow: /café\n"
    )
    provider.next_replies = [reply(rules, headers={"Content-Type": "text/plain"})]
    forbidden = ["/a/b.pdf", "/shop/cart/1", "/docs/shut", "/page?id=1", "/caf%C3%A9"]
    allowed = ["/a.pdf.html", "/docs/open/1", "/shop/hats", "/tie"]
    site.throttler.override("crawl-pace", "100/s", key=provider.host)
    finish([site.send(CRAWL, provider.url, forbidden + allowed)])
    wait_for(lambda: len(provider.calls) > len(allowed), "the allowed pages")
    wait_for(lambda: site.throttler.status("crawl-pace")[0].held == 0, "the end of the crawl")
    assert sorted(call.path for call in provider.calls[1:]) == allowed
    site.throttler.clear_override("crawl-pace", key=provider.host)


def test_a_slow_or_failing_host_holds_up_only_itself(site, provider, second_host):
    go_on = threading.Event()

    def slowly_refuse(call):
        go_on.wait(60)
        return reply(status=503, headers={"Retry-After": 600})

    second_host.answer = slowly_refuse
    site.send(FETCH, f"{second_host.url}/1")
    second_host.wait_calls(1)
    behind = site.send(FETCH, f"{second_host.url}/2")
    site.wait_blocked(behind, "crawl-connections")

    provider.next_replies = [reply(status=301, headers={"Location": "/new"})]
    [page] = finish([site.send(FETCH, f"{provider.url}/old")])
    assert (page["status"], page["moved"], len(provider.calls)) == (301, "/new", 1)

    go_on.set()
    wait_for(lambda: site.throttler.status("crawl-pace")[0].held == 2, "the refused job's return")
    assert site.throttler.explain(behind.id).reason == "paused"
    assert len(second_host.calls) == 1
    finish([site.send(FETCH, f"{provider.url}/meanwhile")])
    assert site.throttler.purge(FETCH) == 2


def test_a_broken_page_holds_up_only_itself(site, provider):
    site.throttler.override("crawl-pace", "100/s", key=provider.host)
    provider.answer = lambda call: reply(status=500 if call.path == "/broken" else 200)
    broken = site.send(FETCH, f"{provider.url}/broken")
    provider.wait_calls(1)
    finish([site.send(FETCH, f"{provider.url}/fine")])
    with pytest.raises(TooManyDeliveries):
        finish([broken])
    assert provider.calls[-1].path == "/broken"
    site.throttler.clear_override("crawl-pace", key=provider.host)
