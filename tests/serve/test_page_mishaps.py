"""The page loses nothing to a slip of the hand, a failed request or a second user."""

import re

import pytest

from tests.serve.browsing import card, expect, hand_over, hold, press, table_of
from tests.serve.samples import add, as_form, drawing


def drawings(character, count, start=10):
    return {
        f"{character}-{hand}.png": drawing(character, hand) for hand in range(start, start + count)
    }


def counts_in(client):
    return {each["label"]: each["examples"] for each in client.get("/classifier").json()["classes"]}


def refuse(page, pattern, after=0):
    """From that request on, the server's disk is full."""
    seen, body = [], {"error": "Use --save or POST /x.", "code": "not_saved"}

    def answer(route):
        seen.append(route)
        route.fulfill(status=507, json=body) if len(seen) > after else route.continue_()

    page.route(pattern, answer)


@pytest.fixture
def page(client, visit):
    expect((page := visit(client)).locator("#teach .tile")).to_have_count(9)
    return page


def test_a_double_click_on_a_bin_removes_one_class(page, client):
    card(page, "a").get_by_role("button", name="Remove class").hover()
    for count in 1, 2:
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        expect(card(page, "a")).to_have_count(0)
    press(page, "Undo")
    expect(card(page, "a")).to_be_visible()
    assert counts_in(client) == {"a": 3, "b": 3, "c": 3}


def test_an_undo_and_a_photo_wait_out_a_blip(page, client):
    press(card(page, "a"), "Remove class")
    expect(card(page, "a")).to_have_count(0)
    page.context.set_offline(True)
    press(page, "Undo")
    press(card(page, "b"), "Camera")
    press(page.get_by_role("dialog"), "Take a photo")
    press(page.get_by_role("dialog"), "Done")
    expect(page.get_by_text("2 edits are waiting")).to_be_visible()
    expect(page.locator(".status")).to_have_text("Not saved")
    page.context.set_offline(False)
    expect(page.locator("#teach .tile")).to_have_count(10)
    assert counts_in(client) == {"a": 3, "b": 4, "c": 3}


def test_an_edit_whose_answer_is_lost_is_made_once(page, client):
    page.route("**/classes/remove", lambda route: (route.fetch(), route.abort()), times=1)
    press(card(page, "a"), "Remove class")
    press(page, "Undo")
    expect(page.get_by_text("Undone.")).to_be_visible()
    assert counts_in(client) == {"a": 3, "b": 3, "c": 3}


def test_folders_become_the_classes_that_fit_makes(serve, empty, visit, tmp_path):
    for character, folder in enumerate(["six/day1", "seven/day1", "four/old"]):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "1.png").write_bytes(drawing(character, 0))
    page = visit(client := serve(empty))
    with page.expect_file_chooser() as chooser:
        press(page, "Import folders")
    chooser.value.set_files(tmp_path)
    press(page.get_by_role("dialog"), "Import")
    expect(page.get_by_text("Added 3 examples.")).to_be_visible()
    assert counts_in(client) == {"four": 1, "seven": 1, "six": 1}


def test_a_class_that_is_renamed_during_an_upload_stays_one(page, client):
    release = hold(page, "**/examples")
    hand_over("drop", card(page, "a"), drawings(0, 20))
    expect(page.locator(".notice.busy")).to_be_visible()
    client.post("/classes/rename", json={"label": "a", "new_label": "theirs"})
    press(card(page, "theirs"), "Rename")
    page.keyboard.type("ours\n")
    release()
    expect(page.get_by_text("Added 20 examples to “ours”.")).to_be_visible()
    assert counts_in(client) == {"b": 3, "c": 3, "ours": 23}


def test_corrections_in_sort_follow_a_renamed_class(page, client):
    client.post("/pile", files=as_form(drawings(0, 3)))
    first = client.get("/pile").json()["images"][0]["id"]
    client.post("/pile/label", json={"ids": [first], "label": "a"})
    client.post("/classes/rename", json={"label": "a", "new_label": "z"})
    page.get_by_role("link", name="Sort").click()
    expect(card(page, "z", "sort").locator(".tile")).to_have_count(3)
    assert {(x["label"], x["predicted"]) for x in table_of(page)} == {("z", "z")}


def test_another_users_edits_show_and_are_not_removed_unseen(page, client):
    add(client, "a", {"theirs.png": drawing(0, 8)})
    expect(card(page, "a").locator(".tile")).to_have_count(4)
    hold(page, "**/revision")
    page.wait_for_event("request", lambda request: request.url.endswith("/revision"))
    client.post("/examples/remove", json={"names": ["theirs.png"]})
    add(client, "a", {"theirs.png": drawing(0, 9)})
    add(client, "b", {"unseen.png": drawing(1, 9)})
    release = hold(page, "**/classifier")
    page.get_by_role("button", name="theirs.png").press("Delete")
    press(card(page, "b"), "Remove class")
    release()
    expect(page.get_by_text("The class has changed meanwhile")).to_be_visible()
    assert counts_in(client) == {"a": 4, "b": 4, "c": 3}


@pytest.mark.parametrize(("tab", "route"), [("Teach", "examples"), ("Sort", "pile")])
def test_a_failed_upload_counts_the_rest_and_goes_on(page, client, tab, route):
    page.get_by_role("link", name=tab, exact=True).click()
    zone = card(page, "a") if tab == "Teach" else page.locator("#sort")
    expect(page.locator("#sort .empty h3") if tab == "Sort" else zone).to_be_visible()
    refuse(page, f"**/{route}", after=1)
    hand_over("drop", zone, images := drawings(0, 20))
    expect(page.get_by_text("12 of 20 images were not sent.")).to_be_visible()
    expect(page.locator(".status")).to_have_text("Not saved")
    page.unroute(f"**/{route}")
    press(page.get_by_role("alert"), "Try again")
    expect(page.get_by_text("Added 12")).to_be_visible()
    hand_over("drop", zone, images)
    expect(page.get_by_text("there already")).to_be_visible()
    assert len(table_of(page)) == 20 if tab == "Sort" else counts_in(client)["a"] == 23


def test_correcting_a_classs_only_example_keeps_the_class_and_says_so(page, client):
    add(client, "lone", image := {"lone.png": drawing(5, 0)})
    expect(card(page, "lone")).to_be_visible()
    hand_over("drop", page.locator("#try"), image)
    press(page.locator(".mending"), "b")
    expect(page.get_by_text("“lone” has no examples now.")).to_be_visible()
    expect(card(page, "lone")).to_contain_text("0 examples")


def test_ctrl_z_does_not_reach_past_an_edit_that_has_no_undo(page, client):
    press(card(page, "a"), "Remove class")
    page.get_by_role("switch").check()
    expect(page.locator("#banner")).to_be_visible()
    page.wait_for_function("async () => !(await import('./page/queue.js')).queue.length")
    while not page.get_by_text("The last edit cannot be undone.").count():
        page.keyboard.press("Control+z")
    assert "a" not in counts_in(client)


def test_enter_takes_the_class_that_is_listed_and_the_focus_stays(page, client):
    add(client, "seven", drawings(7, 1))
    expect(card(page, "seven")).to_be_visible()
    page.get_by_role("button", name="a/1.png").press("m")
    page.keyboard.type("sev\n")
    expect(card(page, "seven").locator(".tile")).to_have_count(2)
    expect(page.get_by_role("button", name="a/2.png")).to_be_focused()
    assert "sev" not in counts_in(client)


def test_an_input_method_is_not_disturbed_by_an_edit(page, client):
    (field := page.get_by_label("Name a new class")).focus()
    keys = page.context.new_cdp_session(page)
    keys.send("Input.imeSetComposition", {"text": "ping", "selectionStart": 4, "selectionEnd": 4})
    add(client, "a", drawings(0, 1))
    expect(card(page, "a").locator(".tile")).to_have_count(4)
    keys.send("Input.insertText", {"text": "苹果"})
    expect(field).to_have_value("苹果")


def test_check_lists_every_mistake_and_stays_where_it_is(client, visit):
    for character in range(10, 62):
        add(client, "abc"[character % 3], {f"{character}.png": drawing(character, 0)})
        add(client, "bca"[character % 3], {f"{character}b.png": drawing(character, 1)})
    page, mistakes = visit(client), len(client.get("/check").json()["mistakes"])
    page.get_by_role("link", name="Check").click()
    press(page, "Show more", False)
    expect(page.locator(".case")).to_have_count(mistakes)
    name = (case := page.locator(".case").nth(40)).get_attribute("aria-label")
    case.get_by_role("button", name="Remove").press("Enter")
    expect(page.get_by_role("article", name=name, exact=True)).to_have_count(0)
    assert page.evaluate("scrollY") > 1000 and page.locator(".case :focus").count() == 1


def test_every_bad_file_is_listed_and_errors_are_in_the_pages_language(client, visit):
    page = visit(client, locale="zh-CN")
    expect(page.locator("#teach .tile")).to_have_count(9)
    hand_over("drop", card(page, "a"), {f"{x}.png": b"text" for x in range(60)})
    expect(page.get_by_role("alert").get_by_text("已损坏")).to_have_count(60)
    refuse(page, "**/classes/remove")
    press(card(page, "a"), "删除类别")
    expect(page.get_by_role("alert").last).to_have_text(re.compile("^[^a-z]*服务无法保存[^a-z]*$"))


def test_the_live_cameras_chips_follow_its_answers(client, visit):
    for character in range(3, 10):
        add(client, f"k{character}", drawings(character, 1))
    page, top = visit(client), ["a"]
    row = lambda: {"label": top[0], "probability": 1, "familiarity": 1}  # noqa: E731
    page.route("**/predict*", lambda route: route.fulfill(json=[row() | {"top": [row()]}]))
    press(page.locator("#try"), "Camera")
    for top[0] in "a", "k7":
        expect(page.locator(".mending .tag")).to_have_text([top[0]])
