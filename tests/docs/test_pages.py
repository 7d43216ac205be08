"""Every page's Python runs, from top to bottom, for a reader who has an `app`."""

import ast
from contextlib import closing

import pytest

from tests.docs.pages import RECIPES, ROOT, anchors, links, paste, python_blocks
from tests.docs.stand_in import StandIn

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
RUN_BLOCKS = """
    from celery import Celery
    app = readers_app = Celery("proj")
    for line, code in {blocks!r}:
        exec(compile("\\n" * line + code, {page!r}, "exec"))
    (app if isinstance(app, Celery) else readers_app).finalize()  # A page may have a fixture.
"""


def runnable(page):
    """The recipes' files have tests of their own."""
    blocks = python_blocks(page)
    return [b for b in blocks if not b.is_fragment and not (page in RECIPES and b.file)]


def run_page(reader, page):
    paste(page, reader.folder)
    blocks = [(block.line, block.code) for block in runnable(page)]
    return reader.run(RUN_BLOCKS.format(blocks=blocks, page=str(page)))


def test_every_block_is_python():
    for page in PAGES:
        for block in python_blocks(page):
            ast.parse("\n" * block.line + block.code, page)


@pytest.mark.parametrize(
    "page", list(filter(runnable, PAGES)), ids=lambda page: str(page.relative_to(ROOT))
)
def test_the_page_runs(reader, page):
    assert "Traceback" not in run_page(reader, page)


def test_every_link_within_the_project_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in links(page):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []


def test_a_bad_block_fails_with_its_line_in_the_page(reader):
    page = reader.folder / "page.md"
    page.write_text(
        "```python\nfrom throttle import throttled\n```\n\n"
        "```python fragment\nundefined()\n```\n\n"
        '```python\n@app.task\n@throttled("fast")\ndef send(): ...\n```\n'
    )
    with pytest.raises(AssertionError, match=r"(?s)page\.md\", line 11.*'fast' is not a rate"):
        run_page(reader, page)


def test_the_manuals_code_reaches_only_the_listed_servers(reader, provider):
    with closing(StandIn()) as unlisted:
        output = reader.run(f"""
            import socket
            from urllib.request import urlopen

            urlopen({provider.url!r})
            for reach in (
                lambda: urlopen({unlisted.url!r}),
                lambda: socket.socket().connect({unlisted.server_address!r}),
            ):
                try:
                    reach()
                except RuntimeError as error:
                    print(error)
        """)
    assert output.count("is not one of this test's servers") == 2
    assert (len(provider.calls), unlisted.calls) == (1, [])
