import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.flower.sites import Site
from tests.support.project import Project

PATIENCE_MS = 60_000  # As for every other wait: a cold browser is slow on a busy machine.


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory, shared_redis):
    """One project for a module, whose tests each use tasks of their own."""
    made = Project(tmp_path_factory.mktemp("project"), shared_redis.url)
    yield made
    made.close()


@pytest.fixture(scope="module")
def site(project):
    """For a module that has one `project` for all its tests."""
    return Site(project)


@pytest.fixture(scope="module")  # No wider: while Playwright runs, asyncio.run cannot.
def browser():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    assert found, "These tests need Chromium on PATH."
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=["--disable-gpu"])


@pytest.fixture
def open_page(browser):
    """Makes pages, given Playwright's options for a context. A script's error fails the test."""
    pages, errors = [], []

    def make(**options):
        page = browser.new_page(**options)
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: errors.append(error))
        pages.append(page)
        return page

    yield make
    for page in pages:
        page.close()
    assert not errors


@pytest.fixture
def page(open_page):
    return open_page()
