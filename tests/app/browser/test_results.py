import re
import zipfile
from itertools import pairwise

import psutil
import pytest
from playwright.sync_api import expect

from tests.support.processes import job_folder, until


def finished(studio, config, grid):
    settings = config({"training.max_steps": 10, "evaluation.samples": 2, "evaluation.sample_tokens": 4})
    return [studio.experiments.wait(run.id, 200) for run in studio.experiments.sweep(settings, grid)]


def test_the_conclusion_a_sweeps_winner_the_remedy_and_going_back_to_the_data(tab, studio, config):
    finished(studio, config, {"training.learning_rate": [2e-3, 1e-12]})
    tab.go("experiment/1")
    for words in ("its answers show no gain", "Did it learn?", "Starting model", "Tuned model", "Chosen"):
        tab.expect_text(words)
    assert tab["answers"].bounding_box()["y"] < tab["measures"].bounding_box()["y"]
    expect(tab.page.get_by_text("Ranking accuracy", exact=True)).to_be_hidden()
    tab.page.get_by_text("The statistics").click()
    for words in ("Ranking accuracy", "Chosen answer is shorter", "Length baseline"):
        tab.expect_text(words)
    tab.click("step:10")
    tab.expect_text("Tuned, step 10")
    tab.click("remedy")
    tab.expect_text("CPO on pairs.csv")
    assert studio.experiments.config(3)["objective"]["name"] == "cpo"
    studio.experiments.stop(3)

    tab.go("experiments")
    tab.click("select:1")
    expect(tab["select:1"]).to_be_checked()
    tab.click("select:2")
    expect(tab["select:2"]).to_be_checked()
    tab.click("compare")
    expect(tab["leaderboard"]).to_contain_text(re.compile(r"is #1, .* optimistic"))
    expect(tab["fair"]).to_have_count(0)

    first, second = (result["key"] for result in studio.results.held_out(1)[:2])
    tab.go("experiment/1/held-out")
    tab.click(f"flip:{first}")
    tab.expect_text("Apply 1 change")
    tab.click(f"drop:{second}")
    tab.expect_text("Apply 2 changes")
    tab.click("rerun")
    tab.expect_text("DPO on pairs.csv (v2)")
    assert re.fullmatch(r"Dropped 1 example \(row \d+\), Flipped 1 example \(row \d+\)", studio.datasets.get(2).change)


def test_chat_votes_and_each_export(tab, studio, config, hub, tmp_path):
    finished(studio, config, {})
    tab.go("experiment/1/chat")
    tab["message"].fill("Hello")
    tab["message"].press("Enter")
    answers = tab["chat"].locator(".answer .text")
    expect(answers.first).to_have_text(re.compile(r"\w"))
    tab.click("mode:blind")
    expect(tab["chat"]).to_have_count(0)
    worker = psutil.Process(until(job_folder(studio, studio.jobs.list()[0].id).pid, 5))
    worker.suspend()
    tab["message"].fill("Never answered")
    tab.click("message_go")
    tab.expect_text("Never answered")
    tab.click("halt")
    tab.expect_text("The chat goes on without this round")
    worker.resume()
    expect(answers.first).to_have_text("")
    expect(tab["vote:0"]).to_have_count(0)
    for number, vote in enumerate(("0", "1"), 1):
        expect(tab["message"]).to_have_value("")
        tab["message"].fill(f"Question {number}")
        tab.click("message_go")
        expect(tab[f"vote:{vote}"]).to_be_visible()
        expect(tab["chat"].locator(".example").last).not_to_contain_text("Tuned model")
        tab.click(f"vote:{vote}")
        expect(tab["chat"].locator(".example").last).to_contain_text("Tuned model")
    tab.click("keep_votes")
    tab.expect_text("2 pairs from 2 rows")
    assert b"Never answered" not in studio.datasets.export(2)
    assert b'"content": "Question 1"}, {"role": "assistant"' in studio.datasets.export(2)

    tab.go("settings")
    tab["token"].fill(hub.TOKEN)
    tab.click("token_go")
    expect(tab["token"]).to_have_attribute("placeholder", "A token is saved")
    tab.go("experiment/1/export")
    expect(tab["adapter"]).to_contain_text("Verified")
    assert "adapter_model.safetensors" in zipfile.ZipFile(tab.download("download_adapter")).namelist()
    tab["repository"].fill("owner/tuned")
    tab.click("push")
    tab.expect_text(f"Pushed to {hub.url}/owner/tuned, which is private")
    assert hub.private["owner/tuned"]
    assert studio.results.report(1)["summary"].encode() in hub.files["owner/tuned"]["README.md"]
    tab.click("make:merged")
    assert "model.safetensors" in zipfile.ZipFile(tab.download("download_merged")).namelist()
    expect(tab["merged"]).to_contain_text("Verified")
    tab.choose("format", "Merged model")
    tab.click("push")
    tab.expect_text("owner/tuned holds an adapter, and a whole model cannot share it")
    tab.click("make:gguf-q8_0")
    assert "Modelfile" in zipfile.ZipFile(tab.download("download_gguf-q8_0")).namelist()
    expect(tab["gguf-q8_0"]).to_contain_text("quantizing cost")
    expect(tab["ollama"]).to_contain_text("ollama create")
    hub.private["owner/small"] = True
    tab.choose("format", "GGUF, Q8_0")
    tab["repository"].fill("owner/small")
    tab.page.get_by_text("Private", exact=True).click()
    tab.click("push")
    tab.expect_text(f"Pushed to {hub.url}/owner/small, which is private")
    assert any(name.endswith("-Q8_0.gguf") for name in hub.files["owner/small"])

    tab.go("settings")
    tab.click("free")
    tab.click("confirm")
    tab.expect_text("Nothing to free")
    tab.go("experiment/1/export")
    expect(tab["make:merged"]).to_be_enabled()
    expect(tab["merged"]).to_have_text(re.compile(r"take no adapters\.\s*Merge$"))

    written = [path.read_bytes() for path in studio.home.glob("*/**/*") if path.is_file()]
    everything = b"".join([*written, *hub.files["owner/tuned"].values(), "".join(tab.received).encode()])
    assert hub.TOKEN.encode() not in everything


def test_a_result_is_plotted_on_its_own_tab_and_a_caution_leads_to_its_setting(two_runs, tab):
    tab.go("experiment/1")
    report = two_runs.results.report(1)
    mark = tab["win_rates"].locator(".interval").last
    line, point = mark.bounding_box(), mark.locator("b").bounding_box()
    assert (point["x"] + point["width"] / 2 - line["x"]) / line["width"] == pytest.approx(
        report["reward_accuracy"], abs=0.01
    )
    expect(tab["header"].locator(".tabs a")).to_have_text(["Results", "Training", "Chat", "Improve", "Export"])
    tab["lengths"].get_by_role("button", name="Max new tokens").click()
    expect(tab["generation.max_tokens"]).to_be_focused()
    tab.go("experiment/1/chat")
    expect(tab["message"]).to_be_in_viewport()
    expect(tab["status"]).to_have_count(0)


def test_compare_is_sorted_by_any_column_and_its_cells_stack_on_a_phone(two_runs, tab):
    two_runs.results.set_rules(2, [])
    accuracies = {number: two_runs.results.report(number)["reward_accuracy"] for number in (1, 2)}
    tab.go("compare/1,2")
    first = tab["leaderboard"].locator(".board td").first
    for pick in (max, min):
        tab.click("sort:Reward accuracy")
        expect(tab["sort:Reward accuracy"]).to_contain_text("↓" if pick is max else "↑")
        expect(first).to_contain_text(f"#{pick(accuracies, key=accuracies.get)} ")
    tab.use_phone_viewport()
    boxes = [cell.bounding_box() for cell in tab["leaderboard"].locator(".board td").all()]
    assert all(above["y"] + above["height"] <= below["y"] + 1 for above, below in pairwise(boxes))
