"""The page's main ways, from teaching to a labelled pile."""

import zipfile

import pytest

from examples.make_parts import draw_part
from few_shot import Classifier
from tests.predict.samples import parts
from tests.serve.browsing import card, expect, hand_over, press, table_of
from tests.serve.samples import add, as_form, drawing, labels_in

MARKUP = "<img src=x onerror=alert(1)>"


def test_teaching_from_nothing_and_correcting_an_answer(serve, empty, visit):
    page = visit(client := serve(empty))
    expect(page.get_by_text("Edits will be lost")).to_be_visible()
    expect(page.get_by_text("What should it tell apart?")).to_be_visible()
    for character, (label, way) in enumerate({MARKUP: "drop", "b": "paste"}.items()):
        page.get_by_label("Name a new class").fill(label)
        page.keyboard.press("Enter")
        expect(card(page, label).get_by_role("button", name="Images")).to_be_focused()
        hand_over(way, card(page, label), {f"{label}.png": drawing(character, 0)})
        expect(card(page, label).locator(".tile")).to_have_count(1)

    hand_over("drop", page.locator("#try"), {"new.png": drawing(0, 1)})
    expect(page.locator(".answer strong")).to_have_text(MARKUP)
    expect(page.locator(".nearest img[src]")).to_have_count(2)
    press(page.locator(".mending"), "b")
    expect(page.locator(".nearest .tag").first).to_have_text("b")
    taught = {f"{MARKUP}.png": MARKUP, "b.png": "b", "new.png": "b"}
    assert labels_in(client) == taught

    expect(page.get_by_role("button", name="new.png")).to_be_visible()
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
    expect(page.get_by_text("12 images, 0 labelled by you")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("broken.png")
    for label in "abc":
        badges = card(page, label, "sort").locator(".badge").all_inner_texts()
        assert len(badges) == 4 and badges == sorted(badges, key=lambda x: int(x[:-1]))
    card(page, "a", "sort").get_by_role("button", name="=0.png").click()
    press(page, "Move to…")
    press(page.get_by_role("dialog"), "c")
    expect(page.get_by_text("12 images, 1 labelled by you")).to_be_visible()
    rows = {row["path"]: row for row in table_of(page)}
    assert [rows[f"'={index}.png"]["label"] for index in (0, 1, 2, 4, 5)] == [*"cbcbc"]
    assert rows["'=0.png"]["predicted"] == "a" and labels_in(client)["=0.png"] == "c"
    assert [path for path, row in rows.items() if row["corrected"] == "1"] == ["'=0.png"]
    press(page, "Undo")
    expect(page.get_by_text("12 images, 0 labelled by you")).to_be_visible()
    assert {row["corrected"] for row in table_of(page)} == {"0"}


@pytest.mark.slow
def test_a_pile_becomes_a_labelled_set_from_nothing(serve, empty, visit, tmp_path):
    pile = {
        f"{kind}{hand}.png": drawing("xyz".index(kind), hand)
        for kind in "xyz"
        for hand in range(30)
    }
    page = visit(client := serve(empty, file := tmp_path / "a.classifier"))
    page.get_by_role("link", name="Start from unlabelled images").click()
    hand_over("drop", page.locator("#sort"), pile)
    expect(page.get_by_text("90 images, 0 labelled")).to_be_visible()
    for kind in "xyz":
        press(
            page.locator(".group", has=page.locator(f"[title^={kind}]")).first.locator("header"),
            "Name these",
            False,
        )
        page.keyboard.type(f"{kind}\n")
        expect(card(page, kind, "sort")).to_be_visible()
    page.evaluate("scrollTo(0, 0)")
    while not page.get_by_text("of its answers are right").count():
        name = page.locator(".question .stage img").get_attribute("alt")
        page.keyboard.press(str(1 + "xyz".index(name[0])))
        expect(page.locator(f".question img:not([alt='{name}'])")).to_be_visible()
        expect(page.locator(".status.saved")).to_have_text("Saved to a.classifier")
    expect(page.locator(".status.saved")).to_have_text("Saved to a.classifier")
    assert client.get("/pile").json()["estimate"]["right"] >= 9

    page = visit(serve(Classifier.load(file), file))  # As after a restart.
    assert {row["path"]: row["label"] for row in table_of(page)} == {x: x[0] for x in pile}
    with page.expect_download() as download:
        press(page, "Download folders")
    archive = zipfile.ZipFile(download.value.path())
    assert {x: archive.read(x) for x in archive.namelist()} == {
        f"{x[0]}/{x}": y for x, y in pile.items()
    }
    page.locator("#sort .tile").first.press("z")
    assert page.locator("dialog img[src]").bounding_box()["width"] > 500


def test_a_question_comes_back_on_undo_and_its_keys_survive_a_reload(
    serve, fitted, visit, tmp_path
):
    page = visit(serve(fitted.copy(), tmp_path / "a.classifier"))
    page.get_by_role("link", name="Sort").click()
    hand_over("drop", page.locator("#sort"), {f"{x}.png": drawing(x % 3, x + 9) for x in range(12)})
    picture, chips = page.locator(".question .stage img"), page.locator(".question .chip")
    name = picture.get_attribute("alt")
    page.keyboard.press("0")
    expect(page.get_by_text("12 images, 1 labelled")).to_be_visible()
    expect(page.locator(".status.saved")).to_be_visible()
    page.keyboard.press("Control+z")
    expect(picture).to_have_attribute("alt", name)
    page.keyboard.press("n")
    page.keyboard.type("0 first\n")
    expect(chips).to_have_count(7)
    before = chips.all_text_contents()
    page.reload()
    expect(chips).to_have_text(before)


def test_a_read_only_server_sorts_in_the_tab(serve, visit):
    page = visit(client := serve(read_only=True))
    page.get_by_role("link", name="Sort").click()
    for _ in range(2):
        hand_over("drop", page.locator("#sort"), {f"{x}.png": drawing(x, 9) for x in range(3)})
        expect(page.locator("#sort .tile img[src]")).to_have_count(3)
    assert [row["label"] for row in table_of(page)] == [*"abc"]
    assert client.get("/pile").json()["images"] == []


def test_defects_show_their_maps_and_one_click_teaches_good(serve, made_up, visit, tmp_path):
    page = visit(client := serve(Classifier(made_up).fit(parts(0, 4))))
    for name, colour in ("a.png", "red"), ("b.png", "blue"):
        (image := draw_part(9)[0]).paste(colour, (200, 100, 400, 300))
        image.resize((320, 200)).save(tmp_path / name)
    hand_over("drop", page.locator("#try"), {"a.png": (tmp_path / "a.png").read_bytes()})
    expect(page.locator(".answer")).to_have_text("Defect")
    expect(page.get_by_role("img", name="heat map")).to_be_visible()
    press(page, "This is good")
    expect(page.locator(".answer")).to_have_text("good")
    page.get_by_role("link", name="Sort").click()
    hand_over("drop", page.locator("#sort"), {"b.png": (tmp_path / "b.png").read_bytes()})
    expect(card(page, "Defect", "sort").locator("img[src][data-url*=map]")).to_be_visible()
    press(card(page, "Defect", "sort"), "This is good")
    expect(card(page, "good", "sort")).to_be_visible()
    assert labels_in(client)["b.png"] == "good"


def test_on_a_phone_in_chinese_with_a_token(serve, visit):
    client = serve()
    page = visit(client, "", locale="zh-CN", viewport={"width": 360, "height": 700})
    page.get_by_role("textbox", name="访问令牌").fill("the-secret")
    page.keyboard.press("Enter")
    own, dialog = card(page, "a"), page.get_by_role("dialog")
    press(own, "手绘")
    page.locator(".pad").drag_to(page.locator(".pad"), target_position={"x": 30, "y": 30})
    press(dialog, "添加手绘")
    expect(own.locator("img[src]")).to_have_count(4)
    press(dialog, "完成")
    press(own, "摄像头")
    press(dialog, "拍照")
    expect(own.locator(".tile")).to_have_count(5)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    words = """async (name) => {
        const words = (await import(`./page/words/${name}.js`)).default;
        const all = [...Object.entries(words), ...Object.entries(words.errors)];
        return all.map(([key, value]) => [key, typeof value]);
    }"""
    assert page.evaluate(words, "zh") == page.evaluate(words, "en")


@pytest.mark.parametrize("tab", ["teach", "try", "sort", "check"])
def test_no_word_is_cut_on_a_phone(client, visit, tab):
    add(client, long := "hexagon socket screw, zinc plated, M8 by 40 mm", {"x.png": drawing(0, 7)})
    add(client, long, {"y.png": drawing(1, 7)})
    client.post("/pile", files=as_form({f"{x}.png": drawing(x % 3, 20 + x) for x in range(9)}))
    page = visit(client, viewport={"width": 360, "height": 700})
    page.get_by_role("link", name=tab.title(), exact=True).click()
    if tab == "try":
        hand_over("drop", page.locator("#try"), {"z.png": drawing(0, 8)})
    expect(page.locator(f"#{tab}").get_by_text(long).first).to_be_visible()
    cut = "all => all.filter(x => x.scrollWidth > x.clientWidth).map(x => x.textContent)"
    assert page.locator("html, .status, .button span, .tag bdi").evaluate_all(cut) == []
