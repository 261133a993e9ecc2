from urllib.parse import urlsplit

import pandas as pd
from playwright.sync_api import expect

from tests.support.pairing import grader
from tests.support.processes import Server, until
from tests.support.tables import pairs

RESTORED = "What you entered here earlier is back"


def stored(home):
    return "".join(file.read_text() for file in home.glob("drafts/*.json"))


def test_a_form_survives_a_reload_a_restart_and_a_lapsed_login(studio, open_tab, tiny, home):
    dataset = studio.datasets.add_example()
    entries = {"name": "Mine", "model.name": tiny(), "training.epochs": "900"}

    def expect_restored():
        tab.expect_text(RESTORED)
        for name, value in entries.items():
            expect(tab[name]).to_have_value(value)
        expect(tab["objective.name"]).to_contain_text("ORPO")

    with Server(home) as first, open_tab(first.link) as tab:
        port = ("--port", str(urlsplit(first.url).port))
        tab.go(f"new/{dataset.id}")
        tab.choose("objective.name", "ORPO")
        for name, value in entries.items():
            tab[name].fill(value)
        expect(tab["restored"]).to_have_count(0)
        tab.page.reload()
        expect_restored()

        first.process.kill()
        tab.expect_text("The studio is not answering")
        with Server(home, *port):
            expect(tab.page.get_by_role("alert")).to_have_count(0)
            expect_restored()
        with Server(home, *port, env={"LLM_STUDIO_TOKEN": "another-token"}) as third:
            tab.expect_text("Your login has lapsed")
            tab.page.goto(third.link)
            tab.go(f"new/{dataset.id}")
            expect_restored()
            tab.click("start")
            expect(tab["header"]).to_contain_text("#1 Mine")
            config = studio.run_folder(1).config()
            assert (config.model.name, config.training.epochs, config.objective.name) == (tiny(), 900, "orpo")
            tab.go(f"new/{dataset.id}")
            expect(tab["training.epochs"]).to_have_value("1")
            expect(tab["restored"]).to_have_count(0)


def test_every_form_has_a_draft_and_no_key_is_in_one(trained, tab, home):
    trained.datasets.clone(1)
    example = trained.datasets.examples(1)["examples"][0]["key"].encode().hex()
    forms = {
        "home": ("have:prompts", "lines"),
        "dataset/1/make-pairs": ("method:guide", "pairs.guide"),
        "dataset/1/mix": (None, "name"),
        "dataset/1/tokens": (None, "max_length"),
        f"dataset/1/example/{example}": ("edit", "chosen"),
        "evaluate/1": (None, "evaluation.prompts"),
        "experiment/1/judges": ("kind:reward_model", "label"),
        "experiment/1/rounds": (None, "url"),
        "experiment/1/results": (None, "colleague"),
        "experiment/1/chat": (None, "system"),
        "experiment/1/export": (None, "repository"),
        "settings": (None, "endpoint"),
        "remap/1": (None, None),
    }
    for location, (opener, box) in forms.items():
        tab.go(location)
        if opener:
            tab.click(opener)
        if box:
            tab[box].fill(f"Typed at {location}")
        if secret := {"settings": "token", "experiment/1/rounds": "judge_key"}.get(location):
            tab[secret].fill("sesame")
    expect(tab["preview"]).to_be_visible()
    assert "sesame" not in stored(home)
    tab.page.reload()
    for location, (_, box) in list(forms.items())[:-1]:
        tab.go(location)
        expect(tab[box]).to_have_value(f"Typed at {location}")
        tab.click("start_afresh")
        expect(tab["restored"]).to_have_count(0)
        expect(tab.page.locator(f'[data-test="{box}"][value^="Typed"]')).to_have_count(0)
    assert "Typed" not in stored(home)

    tab.go("remap/1")
    tab.choose("role.system", "rejected")
    expect(tab["preview"]).to_contain_text("rejected")
    tab.page.reload()
    expect(tab["role.system"]).to_contain_text("rejected")
    tab.click("start_afresh")
    expect(tab["role.system"]).to_contain_text("(none)")

    tab.go("evaluate/1")
    tab.choose("data", "Copy of pairs.csv")
    tab.page.get_by_text("Leave out prompts").click()
    until(lambda: "skip_trained" in stored(home))
    trained.datasets.delete(2)
    tab.page.reload()
    expect(tab["data"]).to_contain_text("The held-out prompts")
    expect(tab.page.get_by_role("checkbox")).not_to_be_checked()


def test_a_key_that_is_no_longer_in_its_box_is_not_saved(trained, tab):
    tab.go("experiment/1/judges")
    with grader() as judge:
        tab["judge_key"].fill("for-another-host")
        tab.click("kind:model")
        tab.click("kind:endpoint")
        expect(tab["judge_key"]).to_have_value("")
        for name, value in (("judge_key", "deleted"), ("judge_key", ""), ("url", f"{judge.url}/v1"), ("model", "m")):
            tab[name].fill(value)
        tab.click("ask_judge")
        tab.click("confirm")
        tab.expect_text("The judge is queued")
    assert not trained.keys.endpoints()


def test_values_outlive_a_change_of_objective_or_of_the_sweep(trained, tab, tiny):
    tab.go("new/1")
    tab["model.name"].fill(tiny())
    for name in ("advanced", "section:objective"):
        tab.click(name)
    tab["objective.beta"].fill("0.37")
    tab.choose("objective.name", "CPO")
    expect(tab["objective.alpha"]).to_have_attribute("placeholder", "1")
    expect(tab["objective.beta"]).to_have_value("0.37")
    tab.choose("objective.name", "SFT")
    expect(tab["launch"]).to_contain_text("Beta 0.37 does not apply to SFT")
    tab.choose("objective.name", "DPO")
    expect(tab["objective.beta"]).to_have_value("0.37")

    tab.click("sweep")
    tab.expect_text("1 run, of at most")
    tab["objective.beta"].fill("0.1, 0.2, 0.3")
    tab.choose("objective.name", "IPO")
    tab.page.keyboard.press("Escape")
    expect(tab["start"]).to_have_text("Start 6 runs")
    tab.click("sweep")
    expect(tab["launch"]).to_contain_text("only the first of the sweep's values for Beta")
    expect(tab["objective.beta"]).to_have_value("0.1")
    tab.page.reload()
    tab.click("sweep")
    expect(tab["start"]).to_have_text("Start 6 runs")
    tab.click("start_afresh")
    expect(tab["start"]).to_have_text("Start experiment")
    expect(tab["objective.name"]).to_contain_text("DPO")


def test_held_out_marks_outlive_the_page_and_their_button_is_in_view(trained, tab):
    tab.go("experiment/1/held-out")
    flip = tab.page.get_by_role("button", name="Flip").nth(5)
    flip.click()
    expect(tab["apply"]).to_be_in_viewport()
    tab.page.get_by_role("link", name="Results").click()
    expect(tab["answers"]).to_be_visible()
    tab.page.get_by_role("link", name="Held-out examples").click()
    expect(flip).to_have_attribute("aria-pressed", "true")
    expect(tab["apply"]).to_be_in_viewport()
    tab.click("apply")
    tab.expect_text("pairs.csv (v2)")
    assert len(trained.dataset_folder(2).manifest().flipped) == 1
    tab.go("experiment/1/held-out")
    expect(flip).to_have_attribute("aria-pressed", "false")


def test_a_form_opens_with_what_its_button_named_and_a_change_takes_the_draft_along(trained, tab):
    trained.datasets.add(pd.DataFrame(pairs(9)), "Other")
    tab.go("new/1")
    tab["name"].fill("Mine")
    tab.choose("dataset", "Other (9)")
    tab.page.wait_for_url("**/#new/2")
    tab.page.reload()
    expect(tab["dataset"]).to_contain_text("Other")
    expect(tab["name"]).to_have_value("Mine")
    trained.drafts.save("page new/1", {"dataset": "2", "name": "Older"})
    trained.drafts.save("page evaluate/1", {"model": "other", "model_name": "gpt2", "generation.seed": "7"})
    tab.go("new/1")
    expect(tab["name"]).to_have_value("Older")
    expect(tab["dataset"]).to_contain_text("pairs.csv")
    tab.go("evaluate/1")
    expect(tab["generation.seed"]).to_have_value("7")
    expect(tab["model"]).to_contain_text("#1")
