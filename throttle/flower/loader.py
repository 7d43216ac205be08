"""Finds our templates beside Flower's, and puts the tab in Flower's navigation."""

from __future__ import annotations

from pathlib import Path

from tornado import template

TEMPLATES = Path(__file__).parent / "templates"


class Loader(template.Loader):
    def _create_template(self, name: str) -> template.Template:
        if name == "navbar.html":
            navbar = Path(self.root, name).read_text(encoding="utf-8")
            source = navbar.replace("</ul>", '{% include "throttles_tab.html" %}</ul>', 1)
        elif name.startswith("throttles_"):
            source = (TEMPLATES / name).read_text(encoding="utf-8")
        else:
            return super()._create_template(name)
        return template.Template(source, name=name, loader=self)
