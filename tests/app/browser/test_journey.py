import threading
import zipfile

import pandas as pd
import torch
from peft import PeftModel
from playwright.sync_api import expect
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.tables import pairs, user, write_csv


def test_from_the_upload_to_an_adapter_that_plain_peft_loads(tab, studio, tiny, tmp_path):
    tab.upload(write_csv(tmp_path / "pairs.csv", pairs(240)))
    tab.expect_text("240 rows give 240 examples")
    tab.expect_text("Question 0 about tea?")
    tab.click("proceed")
    for name, value in {"model.name": tiny(), "training.learning_rate": "2e-3", "training.epochs": "6"}.items():
        tab[name].fill(value)
    tab.click("start")
    expect(tab["loss"].locator("canvas")).to_be_visible()
    tab.expect_text("Tokens saved by prefix sharing")
    zipfile.ZipFile(tab.download("download")).extractall(tmp_path / "adapter")
    tab.expect_text("Training time")
    sizes = tab.chart_sizes("loss")
    assert len(set(sizes)) >= 3 and sizes == sorted(sizes) and sizes[-1] == 2 * 162 + 4
    assert tab.clicks == 4
    tab.page.get_by_role("link", name="See the results").click()
    tab.expect_text("Yes: the reward accuracy is")

    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny()), tmp_path / "adapter")
    inputs = AutoTokenizer.from_pretrained(tmp_path / "adapter").apply_chat_template(
        [user("Hi")], add_generation_prompt=True, return_tensors="pt"
    )
    tuned = model(**inputs).logits
    with model.disable_adapter():
        assert not torch.allclose(tuned, model(**inputs).logits, atol=1e-3)

    for name in ("Training", "Log"):
        tab["header"].get_by_role("link", name=name, exact=True).click()
    tab.page.reload()
    tab.expect_text("step 162 train")


def test_columns_are_corrected_the_audit_is_fixed_and_tokens_are_shown(tab, studio, tiny, hub, tmp_path, monkeypatch):
    rows = [
        {"ask": row["prompt"], "nice": row["chosen"], "rejected": row["rejected"]} for row in [*pairs(14), *pairs(1)]
    ]
    tab.upload(write_csv(tmp_path / "odd.csv", rows, delimiter=";"))
    tab.expect_text("Choose a column for: Answer")
    expect(tab["preview"].locator("table")).to_contain_text("Happy to help with maps")
    tab.choose("role.answer", "nice")
    tab.expect_text("No column was found for the prompt")
    tab.choose("role.prompt", "ask")
    tab.expect_text("Row 16 repeats row 2")
    tab.page.keyboard.press("Escape")
    tab.click("inspect")
    tab.click("fix:duplicate")
    tab.expect_text("odd.csv (v2)")
    tab.expect_text("No problems were found")
    assert tab.download("download_jsonl").read_text().count("\n") == 14

    tab.go("dataset/2/conversations")
    tab.expect_text("1 to 10 of 14")
    tab["search"].fill("Question 13")
    tab["search"].press("Enter")
    expect(tab["conversations"].locator(".example")).to_have_count(1)
    tab.go("dataset/2/tokens")
    seen, reply = threading.Event(), hub.reply  # A local model is read too quickly to need the dialog.
    monkeypatch.setattr(hub, "reply", lambda *request: seen.wait(60) and reply(*request))
    tab["model"].fill("owner/slow")
    tab.click("check")
    expect(tab["busy"]).to_contain_text("Loading the tokenizer")
    seen.set()
    tab.expect_text("nor on the Hub")
    tab.page.keyboard.press("Escape")
    tab["model"].fill(tiny())
    tab["max_length"].fill("20")
    tab.click("check")
    tab.expect_text("Cut to fit")
    expect(tab["busy"]).to_have_count(0)
    for state in ("trained", "masked", "cut"):
        expect(tab["token_view"].locator(f".code span.{state}").first).to_be_visible()

    tab.go("datasets")
    tab.click("rename:1")
    tab["new_name"].fill("Renamed")
    tab.click("new_name_go")
    tab.click("clone:1")
    tab.expect_text("Copy of Renamed")
    tab.click("delete:3")
    tab.click("confirm")
    expect(tab.page.get_by_text("Copy of Renamed")).to_have_count(0)
    assert [dataset.id for dataset in studio.datasets.list()] == [2, 1]


def test_the_form_follows_the_objective_and_queues_a_sweep(tab, studio, tiny):
    tab.click("example")
    tab["model.name"].fill(tiny())
    tab["name"].fill("a\\n\\nb, c")
    tab.click("advanced")
    expect(tab["objective.name"]).to_contain_text("CPO")
    tab.click("section:objective")
    expect(tab["objective.beta"]).to_have_attribute("placeholder", "0.1")
    tab.choose("objective.name", "SimPO")
    expect(tab["objective.gamma"]).to_have_attribute("placeholder", "1")
    expect(tab["objective.beta"]).to_have_attribute("placeholder", "2")
    tab["training.epochs"].fill("0,5")
    tab.click("start")
    expect(tab["problem"]).to_have_text("Epochs: should be a number, but it is '0,5'.")
    tab.click("close")
    tab["training.epochs"].fill("900")
    tab.click("sweep")
    tab.expect_text("1 run, of at most 32")
    tab["objective.beta"].fill("1, 2, 3")
    tab.expect_text("3 runs, of at most 32")
    tab.click("start")
    tab.click("move:3,1")
    tab.expect_text("Place 1 in the queue")
    for key in (2, 3):
        tab.click(f"stop:{key}")
        expect(tab[f"resume:{key}"]).to_be_visible()
    queued = studio.experiments.list()
    assert [run.name for run in queued] == [f"a\\n\\nb, c: beta {beta}" for beta in (3, 2, 1)]
    assert queued[0].position < queued[1].position and studio.experiments.config(3)["objective"]["beta"] == 3
    tab.go("clone/3")
    tab.expect_text("Set under Advanced: Beta 3.")
    tab.go("experiment/3/export")
    tab.expect_text("This run saved no weights")
    tab.go("experiments")
    tab.click("delete:1")
    tab.click("confirm")
    expect(tab["delete:1"]).to_have_count(0)
    tab.go("experiment/1")
    tab.expect_text("There is no experiment 1")
    tab.click("theme:dark")
    expect(tab["navigation"]).to_have_css("color", "rgb(230, 232, 240)")


def test_a_validation_workbook_offers_its_sheets_and_a_fix_keeps_to_its_file(tab, studio, tmp_path):
    with pd.ExcelWriter(tmp_path / "held.xlsx") as book:
        pd.DataFrame(pairs(6)[4:]).to_excel(book, sheet_name="spring", index=False)
        pd.DataFrame(pairs(9)[6:] * 2).to_excel(book, sheet_name="autumn", index=False)
    tab.upload(write_csv(tmp_path / "pairs.csv", pairs(4) * 2))
    tab.click("add_validation")
    tab.upload(tmp_path / "held.xlsx")
    tab.click("uploaded_sheet:1")
    tab.expect_text("The validation file has 6 rows")
    tab.click("inspect")
    tab.click("fix_validation:duplicate")
    tab.expect_text("pairs.csv (v2)")
    assert [studio.datasets.audit(2)[key] for key in ("examples", "validation_examples")] == [8, 3]
    tab.go("new/2")
    tab.click("advanced")
    tab.click("section:data")
    expect(tab["data.max_examples"]).to_have_attribute("placeholder", "all")
    expect(tab["data.validation_fraction"]).to_have_count(0)
    tab["start"].scroll_into_view_if_needed()
    expect(tab["navigation"].get_by_text("Datasets")).to_be_in_viewport()


def test_a_damaged_upload_is_called_by_its_own_name(tab, tmp_path):
    (tmp_path / "my answers.xlsx").write_bytes(b"PK\x03\x04 and no more")
    tab.upload(tmp_path / "my answers.xlsx")
    tab.expect_text("my answers.xlsx is damaged")
    tab.page.get_by_role("link", name="Choose another file").click()
    tab.expect_text("Upload your table")
