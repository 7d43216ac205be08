from playwright.sync_api import expect

from tests.flower.browsing import open_card, stat
from tests.flower.sites import Site


def test_the_tab_counts_jobs_and_shows_the_size_of_recent_batches(project, page):
    proj = project.define("""
        @task
        @throttled(LeakyBucket("1/h", name="rows"), batch=Batch(5, within="1h"))
        def insert(n):
            wait_for_file("never")
    """)
    project.worker("-E", pool="threads")
    for n in range(7):
        proj.insert.delay(n)
    site = Site(project)
    card = open_card(page, site, "rows")
    for name, text in ("running", "5"), ("held", "2"), ("batch", "5"):
        expect(stat(card, name)).to_have_text(text)
    assert site.metric("throttle_batch_size", rule="rows") == 5
