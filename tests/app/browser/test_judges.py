import re

from playwright.sync_api import expect

from llm_studio.judges.blind_voting import blind_comparison, pairs_for_voting
from tests.support.models import save_classifier
from tests.support.stand_ins import JudgeStandIn, preferring


def test_a_blind_round_by_keyboard_survives_a_reload_and_updates_the_conclusion(trained, tab):
    lines = pairs_for_voting(trained.run_folder(1).answers())[:20]
    tab.go("experiment/1")
    tab.expect_text("No judge has compared")
    tab.page.get_by_role("link", name="Judge the answers").click()
    tab.click("#experiment/1/round")
    tab.expect_text("Pair 1 of 20")
    expect(tab["round"]).not_to_contain_text(re.compile("tuned|starting", re.IGNORECASE))
    tab.page.keyboard.press("t")
    tab.expect_text("Pair 2 of 20")
    tab.page.keyboard.press("u")
    keys = ["ArrowLeft" if blind_comparison(line).first == line.tuned else "b" for line in lines]
    for number, key in enumerate(keys, 1):
        if number == 5:
            tab.expect_text("Pair 5 of 20")
            tab.page.reload()
        tab.expect_text(f"Pair {number} of 20")
        tab.page.keyboard.press(key)
    tab.expect_text("The win rate of the tuned model is 100%")
    assert len(set(keys)) == 2
    assert "as judged by you" in (trained.run_folder(1).weights_folder() / "README.md").read_text()


def test_an_endpoint_is_called_only_after_confirmation_resumes_after_a_failure_and_its_key_stays_hidden(trained, tab):
    tuned = {line.tuned for line in trained.run_folder(1).answers()}
    tab.go("experiment/1/judges")
    with JudgeStandIn(lambda *_: 401) as judge:
        fields = {"url": f"{judge.url}/v1", "model": "critic", "judge_key": "judge-secret", "rubric": "Be kind."}
        for name, value in fields.items():
            tab[name].fill(value)
        tab.click("ask_judge")
        tab.expect_text(f"at {judge.url}/v1. It will be sent the rubric")
        assert judge.requests == []
        tab.click("confirm")
        tab.expect_text("Not finished")
        again = tab.page.get_by_text("Resume", exact=True)
        expect(again).to_be_visible()
        judge.answer = JudgeStandIn(preferring(lambda text: text in tuned or text.startswith("Happy"))).answer
        again.click()
        tab.click("confirm")
        expect(tab["header"].locator(".tag.better")).to_be_visible()
    assert {headers["authorization"] for headers in judge.headers} == {"Bearer judge-secret"}
    assert all("Be kind." in str(request) for request in judge.requests)
    expect(tab["judges"].locator("tbody td").nth(3)).to_contain_text("100%")

    tab.go("experiment/1/results")
    tab.page.get_by_text("The judge's reasons").first.click()
    tab.expect_text("I weighed both.")
    shared = tab.download("download_report").read_text()
    assert "Better: the win rate" in shared and "judged by critic" in shared and "I weighed both." in shared
    written = [path.read_bytes() for path in trained.home.glob("*/**/*") if path.is_file()]
    assert b"judge-secret" not in b"".join([*written, shared.encode(), "".join(tab.received).encode()])
    tab.go("settings")
    tab.click(f"forget_key:{judge.url}")
    tab.click("confirm")
    expect(tab["endpoint_keys"]).not_to_contain_text(judge.url)


def test_a_local_model_and_a_classifier_judge_as_queued_jobs(trained, tab, tiny, tmp_path):
    tab.go("experiment/1/judges")
    tab.click("kind:model")
    expect(tab["url"]).to_have_count(0)
    tab["model"].fill(tiny())
    tab.click("ask_judge")
    expect(tab["judges"]).to_contain_text("Primary judge")
    tab.click("kind:reward_model")
    expect(tab["label"]).to_be_visible()
    tab["model"].fill(save_classifier(tmp_path / "manners", ["Rude", "Kind"]))
    tab.click("ask_judge")
    expect(tab["problem"]).to_contain_text("Rude, Kind")
    tab.click("close")
    tab["label"].fill("Kind")
    tab.click("ask_judge")
    tab["judges"].locator("tr:has-text('manners')").get_by_text("Make primary").click()
    expect(tab["judges"]).to_contain_text("manners Primary judge")
    report = trained.results.report(1)
    assert [rate["wins"] + rate["losses"] + rate["ties"] for rate in report["win_rates"]] == [24, 24, 24]
    tab.click("length")
    expect(tab["length"]).to_be_checked()
    assert trained.results.report(1)["answers"]["length_is_wanted"]
    tab["judges"].locator("tr:has-text('manners')").get_by_text("Remove").click()
    tab.click("confirm")
    expect(tab["judges"]).not_to_contain_text("manners")
    expect(tab["judges"]).to_contain_text("Primary judge")
