"""Driving the page in the `chromium` on the PATH."""

import csv

import pytest

playwright = pytest.importorskip("playwright.sync_api", reason='needs the extra "test"')
expect = playwright.expect

# What the browser does on a drop or a paste of files.
HAND_OVER = """(element, [kind, files]) => {
    const data = new DataTransfer();
    for (const [name, bytes] of files) data.items.add(new File([new Uint8Array(bytes)], name));
    const init = {bubbles: true, dataTransfer: data, clipboardData: data};
    element.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, init));
}"""


def hand_over(kind, target, images):
    target.evaluate(HAND_OVER, [kind, [[name, list(x)] for name, x in images.items()]])


def press(within, name, exact=True):
    within.get_by_role("button", name=name, exact=exact).click()


def card(page, name, tab="teach"):
    return page.locator(f"#{tab}").get_by_role("article", name=name, exact=True)


def table_of(page):
    with page.expect_download() as download:
        press(page, "Download CSV")
    return [*csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())]


def hold(page, pattern):
    """Keeps back such requests, and returns a function that lets them and later ones through."""
    held = []
    page.route(pattern, lambda route: route.continue_() if None in held else held.append(route))

    def release():
        routes, held[:] = [*held], [None]
        for route in routes:
            route.continue_()

    return release
