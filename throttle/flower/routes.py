"""What is added to Flower's routes. Names go in the query, as a path cannot carry `..`."""

from __future__ import annotations

from pathlib import Path

from tornado.web import url

from throttle.flower import api, dialogs, failed, metrics, overview, pages, rule_page, tasks

ROUTES = [
    url(r"/throttles", overview.Overview, name="throttles"),
    url(r"/throttles/", overview.Overview),
    url(r"/throttles/rule", rule_page.RulePage, name="throttles-rule"),
    url(r"/throttles/explain", tasks.LookUp, name="throttles-explain"),
    url(r"/throttles/dialog", dialogs.Dialog, name="throttles-dialog"),
    url(r"/throttles/control", dialogs.Submit, name="throttles-control"),
    url(r"/throttles/failed", failed.FailedPage, name="throttles-failed"),
    url(r"/throttles/failed/dialog", failed.FailedDialog, name="throttles-failed-dialog"),
    url(r"/throttles/failed/control", failed.FailedSubmit, name="throttles-failed-control"),
    url(
        r"/throttles/static/(.+)",
        pages.Static,
        {"path": str(Path(__file__).parent / "static")},
        name="throttles-static",
    ),
    url(r"/api/throttles", api.Status, name="throttles-api"),
    url(r"/api/throttles/jobs", api.Jobs),
    url(r"/api/throttles/explain", api.Explain),
    url(r"/api/throttles/forecast", api.Forecast),
    url(r"/api/throttles/keys", api.Keys),
    url(r"/api/throttles/changes", api.Changes),
    url(r"/api/throttles/failed", failed.FailedApi),
    url(r"/api/throttles/(replay|forget)", failed.TakeApi),
    url(rf"/api/throttles/({'|'.join(api.CONTROLS)})", api.Control),
    # These stand before Flower's own, and extend them.
    url(r"/task/(.+)", tasks.TaskPage),
    url(r"/api/task/revoke/(.+)", tasks.Revoke),
    url(r"/metrics", metrics.Metrics),
]
