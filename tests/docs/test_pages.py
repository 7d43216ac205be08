"""Every page's Python runs, from top to bottom, for a reader who has an `app`."""

import ast
from contextlib import closing

import pytest

from tests.docs.pages import RECIPES, ROOT, paste, python_blocks
from tests.docs.stand_in import StandIn

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RUN_BLOCKS = """
    from celery import Celery
    app = Celery("proj")
    for line, code in {blocks!r}:
        exec(compile("\\n" * line + code, {page!r}, "exec"))
    app.finalize()
"""


def run_page(reader, page):
    blocks = python_blocks(page)
    for block in blocks:
        ast.parse("\n" * block.line + block.code, page)
    # The recipes' files have tests of their own.
    whole = [b for b in blocks if not b.is_fragment and not (page == RECIPES and b.file)]
    paste(page, reader.folder)
    return reader.run(RUN_BLOCKS.format(blocks=[(b.line, b.code) for b in whole], page=str(page)))


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda page: page.name)
def test_the_page_runs(reader, page):
    assert "Traceback" not in run_page(reader, page)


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
