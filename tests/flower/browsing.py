"""What a person does on the tab's pages."""

from urllib.parse import urlencode

from playwright.sync_api import expect

PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}


def open_card(page, site, rule):
    page.goto(f"{site.url}/throttles")
    return page.get_by_role("article", name=rule, exact=True)


def open_rule(page, site, rule, **query):
    page.goto(f"{site.url}/throttles/rule?{urlencode({'name': rule, **query})}")
    return page.get_by_role("article")


def key_row(page, shown):
    return page.locator("#throttles-keys tr", has=page.get_by_text(shown, exact=True))


def stat(scope, name):
    return scope.locator(f"[data-stat={name}]")


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def press(scope, name):
    button(scope, name).click()


def fill(page, scope, control, **fields):
    """Open a control's dialog, fill it in, and return it."""
    press(scope, control)
    dialog = page.get_by_role("dialog")
    if "key" in fields:
        dialog.get_by_label("Applies to").select_option("One key")
    for name, value in fields.items():
        dialog.locator(f"[name={name}]").fill(value)
    return dialog


def confirm(dialog):
    dialog.locator("[name=confirm]").click()


def steer(page, scope, control, **fields):
    dialog = fill(page, scope, control, **fields)
    confirm(dialog)
    expect(dialog).to_be_hidden()


def last_toast(page):
    return page.locator(".toast").last


def wait_refreshed(page):
    page.evaluate(
        "() => new Promise(done => document.addEventListener('throttles-refreshed', done))"
    )
