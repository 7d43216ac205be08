"""The reference has every public name, and the page for whoever is on call has every alert."""

import re
from dataclasses import fields, is_dataclass

import throttle
from tests.docs.pages import ROOT
from throttle import http, testing

DOCS = ROOT / "docs"


def names_in(*pages):
    spans = re.findall(r"`[^`\n]+`|^#.*", "\n".join(page.read_text() for page in pages), re.M)
    return set(re.findall(r"\w+", " ".join(spans)))


def test_the_reference_has_every_public_name():
    exported = {
        name: getattr(module, name)
        for module in (throttle, http, testing)
        for name in module.__all__
    }
    results = [each for each in exported.values() if is_dataclass(each) and is_result(each)]
    public = {
        *exported,
        *(name for name in vars(throttle.Throttler) if not name.startswith("_")),
        *(field.name for each in results for field in fields(each)),
    }
    assert results
    assert public - names_in(*(DOCS / "reference").glob("*.md")) == set()


def is_result(dataclass):
    return dataclass.__module__ == throttle.RuleStatus.__module__


def test_every_alert_has_its_symptom():
    alerts = re.findall(r"- alert: (\w+)", (DOCS / "guides" / "production.md").read_text())
    assert alerts
    assert set(alerts) - names_in(DOCS / "on-call.md") == set()
