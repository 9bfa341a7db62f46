"""The page, driven in the `chromium` on the PATH."""

import csv
import shutil

import pytest

from tests.serve.samples import TOKEN, add, drawing, labels_in

playwright = pytest.importorskip("playwright.sync_api", reason='needs the extra "test"')
expect = playwright.expect
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")

MARKUP = "<img src=x onerror=alert(1)>"
# What the browser does on a drop or a paste of files.
HAND_OVER = """(element, [kind, files]) => {
    const data = new DataTransfer();
    for (const [name, bytes] of files) data.items.add(new File([new Uint8Array(bytes)], name));
    const init = {bubbles: true, dataTransfer: data, clipboardData: data};
    element.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, init));
}"""


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=camera)


@pytest.fixture
def visit(browser):
    """Any script error, failed policy or request to another site fails the test."""
    faults = []

    def open_page(client, token=TOKEN, **options):
        url = str(client.base_url)
        page = browser.new_page(reduced_motion="reduce", **{"locale": "en-GB", **options})
        page.on("pageerror", faults.append)
        page.on("console", lambda x: x.type == "error" and "401" not in x.text and faults.append(x))
        page.on("request", lambda x: url in x.url or faults.append(x.url))
        page.goto(f"{url}/?token={token}")
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not faults


def hand_over(kind, target, images):
    target.evaluate(HAND_OVER, [kind, [[name, list(x)] for name, x in images.items()]])


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def test_teaching_from_nothing_and_correcting_an_answer(serve, empty, visit):
    page = visit(client := serve(empty))
    expect(page.get_by_text("Edits will be lost")).to_be_visible()
    expect(page.get_by_text("What should it tell apart?")).to_be_visible()
    for character, (label, way) in enumerate({MARKUP: "drop", "b": "paste"}.items()):
        page.get_by_label("Name a new class").fill(label)
        page.keyboard.press("Enter")
        card = page.get_by_role("article", name=label, exact=True)
        hand_over(way, card, {f"{label}.png": drawing(character, 0)})
        expect(card.locator(".tile")).to_have_count(1)

    hand_over("drop", page.locator("#try"), {"new.png": drawing(0, 1)})
    expect(page.locator(".answer strong")).to_have_text(MARKUP)
    expect(page.locator(".nearest img[src]")).to_have_count(2)
    press(page.locator(".mending"), "b")
    expect(page.locator(".nearest .tag").first).to_have_text("b")
    taught = {f"{MARKUP}.png": MARKUP, "b.png": "b", "new.png": "b"}
    assert labels_in(client) == taught

    page.get_by_role("button", name="b.png").focus()
    for key in ("ArrowRight", "Delete"):
        page.keyboard.press(key)
    expect(page.get_by_text("Removed 1 example.")).to_be_visible()
    assert "new.png" not in labels_in(client)
    page.keyboard.press("Control+z")
    expect(page.get_by_role("button", name="new.png")).to_be_visible()
    assert labels_in(client) == taught


def test_sorting_a_pile_and_mending_a_misfiled_example(client, visit):
    add(client, "b", {"stray.png": drawing(0, 7)})
    page = visit(client)
    page.get_by_role("link", name="Check").click()
    expect(page.get_by_text("9 of 10 right")).to_be_visible()
    press(page.get_by_role("article", name="stray.png"), "Move to “a”")
    expect(page.get_by_text("10 of 10 right")).to_be_visible()

    page.get_by_role("link", name="Sort").click()
    pile = {f"={index}.png": drawing(index % 3, 10 + index) for index in range(12)}
    hand_over("drop", page.locator("#sort"), pile | {"broken.png": b"text"})
    expect(page.locator("#sort .tile")).to_have_count(12)
    page.get_by_role("button", name="=0.png").click()
    press(page, "Move to…")
    press(page.get_by_role("dialog"), "c")
    with page.expect_download() as download:
        press(page, "Download CSV")
    lines = download.value.path().read_text("utf-8-sig").splitlines()
    rows = {row["path"]: row for row in csv.DictReader(lines)}
    assert [rows[f"'={index}.png"]["label"] for index in range(12)] == [*"cbc", *"abc" * 3]
    assert rows["'=0.png"]["predicted"] == "a" and "damaged" in rows["broken.png"]["error"]
    for label in "abc":
        tiles = page.locator("#sort").get_by_role("article", name=label, exact=True)
        names = [tile.get_attribute("title") for tile in tiles.locator(".tile.plain").all()]
        chances = [float(rows[f"'{name}"]["probability"]) for name in names]
        assert len(chances) > 2 and chances == sorted(chances)


def test_on_a_phone_in_chinese_with_a_token(serve, visit):
    client = serve()
    page = visit(client, "", locale="zh-CN", viewport={"width": 360, "height": 700})
    page.get_by_role("textbox", name="访问令牌").fill("the-secret")
    page.keyboard.press("Enter")
    card, dialog = page.get_by_role("article", name="a", exact=True), page.get_by_role("dialog")
    press(card, "手绘")
    page.locator(".pad").drag_to(page.locator(".pad"), target_position={"x": 30, "y": 30})
    press(dialog, "添加手绘")
    expect(card.locator("img[src]")).to_have_count(4)
    press(dialog, "完成")
    press(card, "摄像头")
    press(dialog, "拍照")
    expect(card.locator(".tile")).to_have_count(5)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    words = """async (name) => {
        const words = (await import(`./page/words/${name}.js`)).default;
        return Object.entries(words).map(([key, value]) => [key, typeof value]);
    }"""
    assert page.evaluate(words, "zh") == page.evaluate(words, "en")


def test_no_word_is_cut_on_a_phone(serve, visit):
    page = visit(serve(read_only=True), viewport={"width": 375, "height": 700})
    expect(page.get_by_role("button", name="Camera")).to_be_visible()
    cut = "all => all.filter(x => x.scrollWidth > x.clientWidth).map(x => x.textContent)"
    assert page.locator(".status, .button span").evaluate_all(cut) == []


@pytest.mark.slow
def test_folders_become_classes(serve, empty, support, visit):
    page = visit(client := serve(empty))
    with page.expect_file_chooser() as chooser:
        press(page, "Import folders")
    chooser.value.set_files(support)
    press(page.get_by_role("dialog"), "Import")
    expect(page.get_by_text("Added 9 examples.")).to_be_visible()
    assert sorted(labels_in(client).values()) == [*"aaabbbccc"]
