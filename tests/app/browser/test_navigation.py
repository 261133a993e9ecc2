import re
import zipfile

from playwright.sync_api import expect

from tests.support.pairing import graded_writer
from tests.support.tables import pairs, write_csv


def press(tab, target, key="Enter"):
    """Moves the focus to the target with the Tab key alone, and presses a key there."""
    expect(target).to_be_visible()
    for _ in range(60):
        if target.evaluate("(element) => element === document.activeElement"):
            return tab.page.keyboard.press(key)
        tab.page.keyboard.press("Tab")
    raise AssertionError(f"The Tab key never reaches {target}.")


def type_in(tab, name, words):
    press(tab, tab[name], "ControlOrMeta+a")
    tab.page.keyboard.insert_text(words)


def test_from_prompts_to_an_adapter_by_keyboard_with_the_labelling_on_a_phone(studio, tab, tiny):
    tab.expect_text("What do you have?")
    expect(tab["next_step"]).to_have_count(0)
    press(tab, tab["have:prompts"])
    type_in(tab, "lines", "\n".join(f"Question {number}?" for number in range(4)))
    press(tab, tab["paste"])
    with graded_writer() as writer:
        type_in(tab, "writer", writer.model())
        press(tab, tab["use_all"])
        press(tab, tab["confirm"])
        expect(tab["header"]).to_contain_text("Finished")
    press(tab, tab.page.get_by_role("button", name="Label them yourself"))
    for votes in range(3):
        tab.expect_text(f"Your votes: {votes}.")
        tab.page.keyboard.press("a")

    tab.expect_text("Your votes: 3.")
    tab.use_phone_viewport()
    left, right = (tab["pair"].locator(".answer").nth(side).bounding_box() for side in (0, 1))
    assert left["width"] > 300 and right["y"] > left["y"] and tab.fits_the_viewport()
    tab.page.get_by_role("button", name="B is better").click()
    tab.expect_text("You have labelled 4 pairs")
    tab.page.set_viewport_size({"width": 1280, "height": 900})

    press(tab, tab.page.get_by_role("link", name="Back to the pairs"))
    press(tab, tab["train"])
    type_in(tab, "model.name", tiny())
    press(tab, tab["advanced"])
    type_in(tab, "find", "validation fraction")
    type_in(tab, "data.validation_fraction", "0")
    press(tab, tab["start"])
    expect(tab["header"].or_(tab["confirm"])).to_be_visible()
    if tab["confirm"].is_visible():
        press(tab, tab["confirm"])
    expect(tab["download"]).to_be_visible()
    with tab.page.expect_download() as started:
        press(tab, tab["download"])
    assert "adapter_model.safetensors" in zipfile.ZipFile(started.value.path()).namelist()
    assert studio.run_folder(1).metadata().train_examples == 4


def test_home_leads_on_and_the_form_is_searched_and_shows_its_cost(trained, tab, tiny):
    expect(tab["next_step"]).to_contain_text("#1 DPO on pairs.csv")
    expect(tab["recent"].get_by_role("link", name="#1 DPO on pairs.csv")).to_be_visible()
    expect(tab["running"]).to_contain_text("Nothing is running")
    trained.datasets.clone(1)
    tab["next_step"].get_by_role("link", name="Train", exact=True).click()
    expect(tab["dataset"]).to_contain_text("Copy of pairs.csv")

    tab["model.name"].fill(tiny())
    expect(tab["outlook"]).to_have_text(re.compile(r"About \d+ s, with 1\.0 GiB of memory"))
    tab["training.epochs"].fill("two")
    expect(tab["outlook"]).to_contain_text("should be a number")
    tab["training.epochs"].fill("2")
    tab.click("advanced")
    boxes = tab["advanced_settings"].locator("input, .ms-Dropdown")
    expect(boxes).to_have_count(1)
    tab["find"].press_sequentially("overfitting")
    expect(boxes).to_have_count(2)
    expect(tab["find"]).to_be_focused()
    tab.expect_text("Dropout on the adapter's input")
    tab["lora.dropout"].fill("0.05")
    expect(tab["section:lora"]).to_contain_text("1 changed")
    expect(tab["lora.dropout"]).to_be_focused()
    tab["find"].fill("")
    tab.click("only_changes")
    expect(boxes).to_have_count(2)
    tab.click("default:lora.dropout")
    tab.expect_text("No setting matches")
    for name in ("only_changes", "section:training"):
        tab.click(name)
    expect(tab["training.seed"]).to_be_visible()
    expect(tab["start"]).to_be_in_viewport()
    tab.click("tokens")
    expect(tab["token_findings"]).to_be_in_viewport()
    tab["data.max_length"].fill("20")
    expect(tab["token_findings"]).to_have_count(0)

    tab.go("settings")
    tab.click("llama_folder_go")
    expect(tab.page.get_by_role("status").filter(has_text="The folder is saved")).to_be_in_viewport()


def test_home_leads_back_to_an_upload_and_an_edited_example_to_its_page_of_the_list(tab, tmp_path):
    tab.upload(write_csv(tmp_path / "half done.csv", pairs(25)))
    tab.expect_text("Check the columns")
    tab.go("home")
    tab["unfinished"].get_by_role("link", name="Continue mapping").click()
    tab.click("inspect")
    tab.page.get_by_role("link", name="Conversations").click()
    tab.click("page:10")
    tab.expect_text("11 to 20 of 25")
    tab.page.get_by_role("link", name="Open and edit").first.click()
    tab.click("flip")
    tab.expect_text("Earlier version")
    tab.page.get_by_role("link", name="All conversations").click()
    tab.expect_text("11 to 20 of 25")
    tab.go("home")
    expect(tab["next_step"]).to_be_visible()
    expect(tab["unfinished"]).to_have_count(0)
