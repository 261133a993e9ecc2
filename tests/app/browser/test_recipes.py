"""Recipes, config files and stages in the experiment form, and a reward model's pages."""

import yaml
from playwright.sync_api import expect

from llm_studio.settings.loading import load_config


def load_file(tab, path, values):
    path.write_text(yaml.safe_dump(values))
    tab.page.locator("input[type=file]").set_input_files(path)
    tab.page.get_by_role("button", name="Load", exact=True).click()


def saved_config(tab):
    with tab.page.expect_download() as started:
        tab.page.get_by_text("Save these settings as YAML").click()
    return load_config(yaml.safe_load(started.value.path().read_text()))


def test_a_recipe_and_files_fill_the_form_which_saves_what_it_shows(tab, studio, pairs_file, tiny, tmp_path):
    studio.datasets.add(pairs_file)
    tab.go("new/1")
    tab["model.name"].fill(tiny())
    tab.click("config_files")
    tab.choose("recipe", "Tülu 3 8B")
    tab.expect_text("tulu3_dpo_8b.yaml")
    expect(tab["training.batch_size"]).to_have_value("128")
    tulu = saved_config(tab)
    assert (tulu.model.name, tulu.objective.loss, tulu.objective.beta, tulu.lora) == (tiny(), "sigmoid_norm", 5, None)

    theirs = {"model_name_or_path": tiny(), "stage": "kto", "dataset": "a,b", "trust_remote_code": True}
    tab["devices"].fill("2")
    load_file(tab, tmp_path / "kto.yaml", theirs | {"<b>odd</b>": 1, "hf_hub_token": "hf_secret"})
    expect(tab.page.locator(".ms-Dialog")).to_contain_text("<b>odd</b>")
    tab.click("confirm")
    expect(tab["training.batch_size"]).to_have_value("16")
    imported = saved_config(tab)
    assert (imported.objective.name, imported.lora.alpha, imported.model.trust_remote_code) == ("kto", 16, False)
    tab.click("trust_remote_code")
    expect(tab["trust_remote_code"]).to_have_count(0)
    assert saved_config(tab).model.trust_remote_code
    assert not any(b"hf_secret" in file.read_bytes() for file in studio.home.rglob("*") if file.is_file())

    tab.click("another_file")
    tab["devices"].fill("")
    ours = tulu.model_dump(mode="json") | {"rules": [{"name": "Short", "max_words": 9}]}
    ours["model"]["thinking"] = False  # As YAML reads `off`.
    load_file(tab, tmp_path / "ours.yaml", ours)
    expect(tab["rule_set"]).to_contain_text("From the file: Short")
    tab.page.reload()
    tab.click("config_files")
    assert saved_config(tab) == load_config(ours)


def test_a_file_leaves_the_weights_that_a_run_goes_on_from(trained, tab, tmp_path):
    tab.go("continue/1")
    tab.click("config_files")
    load_file(tab, tmp_path / "other.yaml", {"model": {"name": "org/other"}, "training": {"epochs": 2}})
    expect(tab["training.epochs"]).to_have_value("2")
    assert saved_config(tab).model.adapter == trained.run_folder(1).tuned_model().adapter


def test_sft_and_then_a_reward_model_which_has_only_its_own_pages_and_judges_another_run(trained, tab, tiny):
    tab.go("new/1")
    tab["model.name"].fill(tiny())
    tab.choose("objective.name", "Reward model")
    expect(tab["rule_set"]).to_have_count(0)
    tab["training.learning_rate"].fill("0.01")
    tab.click("sft_first")
    tab["sft.training.epochs"].fill("0.2")
    tab.click("start")
    tab.click("confirm")
    tab.page.get_by_role("link", name="#3 Reward model on").click()
    expect(tab["download"]).to_be_visible()
    assert trained.run_folder(2).config().training.epochs == 0.2
    expect(tab.page.locator(".tabs a")).to_have_text(["Results", "Training", "Export"])
    tab.go("experiment/3/results")
    tab.expect_text("Does it have a length bias?")
    tab.go("experiment/3/held-out")
    tab.expect_text("it gives the chosen answer a chance of")
    tab.go("experiment/3/chat")
    tab.expect_text("it scores answers, and writes none")

    tab.go("experiment/1/judges")
    tab.click("kind:reward_model")
    tab.choose("reward_model:model", trained.experiments.get(3).title)
    expect(tab["model"]).to_have_value("3")
