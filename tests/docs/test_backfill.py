import json

BACKFILL = """
    import json, time, proj
    from backfill_tasks import start_backfill
    from throttle import Throttler

    throttler = Throttler(proj.app)
    throttler.pause("backfill-rows")
    forecast = start_backfill(range(450))
    print(json.dumps([time.time(), forecast.jobs]))
    throttler.resume("backfill-rows")
"""


def test_every_row_is_sent_once_in_batches_at_the_warm_up_pace(site, provider):
    began, jobs = json.loads(site.run(BACKFILL))
    calls = provider.wait_calls(3)
    assert sorted(len(call.json["ids"]) for call in calls) == [50, 200, 200]
    assert sorted(each for call in calls for each in call.json["ids"]) == list(range(450))
    assert jobs == 450
    assert calls[2].time - began >= 400 / 2000  # That is the fastest that it may ever go.
