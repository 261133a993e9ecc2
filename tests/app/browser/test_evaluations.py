from playwright.sync_api import expect

from tests.support.pairing import grader
from tests.support.tables import pairs, write_csv


def test_a_run_is_evaluated_on_a_file_of_prompts_and_the_report_stands_alone(trained, tab, open_tab, tmp_path):
    tab.go("experiment/1")
    tab.click("#evaluate/1")
    tab.choose("data", "A file of prompts…")
    votes = [{"prompt": f"q{n}", "answer_a": "x", "answer_b": "y", "winner": n} for n in range(3)]
    tab.upload(write_csv(tmp_path / "unclear.csv", votes))
    tab.expect_text("unclear.csv")
    tab.click("start")
    tab.expect_text("import the file as a dataset")
    tab.click("close")
    tab.click("other_file")
    tab.upload(write_csv(tmp_path / "mine.csv", [{"prompt": f"Tell me of number {n}."} for n in range(21)]))
    tab.expect_text("mine.csv")
    tab["generation.max_tokens"].fill("4")
    tab.click("start")
    tab.expect_text("No judge has compared")
    expect(tab["answers"]).to_contain_text("Cut at 4 tokens")
    assert len(trained.evaluations.answers(2)) == 21

    saved = tab.download("download_report").rename(tmp_path / "report.html")
    tab.page.get_by_role("link", name="Judges").click()
    tab.click("#evaluation/2/round")
    tab.expect_text("Pair 1 of")
    tab.go("evaluations")
    expect(tab["evaluations"]).to_contain_text("No evidence")
    with open_tab(saved.as_uri()) as colleague:
        colleague.expect_text("Tell me of number 20.")
        colleague.expect_text("Did it get worse at anything?")
        assert colleague.requests == [saved.as_uri()]


def test_one_button_compares_runs_on_prompts_that_none_trained_on(studio, tab, config, tmp_path):
    table = write_csv(tmp_path / "many.csv", pairs(120))
    settings = config({"data.train": str(table), "data.validation_fraction": 0.5})
    with grader() as judge:
        for queued in studio.experiments.sweep(
            settings | {"judge": judge.settings(made_labels=True)}, {"data.split_seed": [0, 1]}
        ):
            studio.experiments.wait(queued.id, 200)
        tab.go("compare/1,2")
        tab.expect_text("not comparable")
        expect(tab["differences"]).to_contain_text("Split seed")
        expect(tab["overlay_0"].locator("canvas")).to_be_visible()
        tab.click("evaluate")
        tab.expect_text(judge.url)
        usual, second = judge.answer, {line["tuned"] for line in studio.results.answers(2)}
        second -= {line[side] for line in studio.results.answers(1) for side in ("start", "tuned")}
        studio.disk.free()  # The runs' own judgements are in the cache.
        judge.answer = lambda request: (
            402 if any(f">\n{text}\n<" in request["messages"][0]["content"] for text in second) else usual(request)
        )
        tab.click("confirm")
        failed = tab["fair"].locator("tr:has-text('status 402')")
        expect(failed).to_contain_text("#2")
        tab.expect_text("Evaluate them again")
        expect(tab["fair"].locator(".board tr:has(td)")).to_contain_text(["#1"])
        expect(tab["fair"]).not_to_contain_text("winner")
        judge.answer = usual
        failed.get_by_text("Resume").click()
        expect(tab["fair"].locator(".board tr:has(td)")).to_have_count(2)
    expect(tab["fair"]).to_contain_text("Judged by stand-in")
    expect(tab["fair"]).to_contain_text("also made the training labels")
    expect(tab["fair"].locator("th")).to_contain_text(["Win rate", "chrF"])
    expect(tab["fair"].locator(".interval")).to_have_count(2)
    held_out = [{line["key"] for line in studio.results.answers(key)} for key in (1, 2)]
    for job in studio.evaluations.list():
        lines = studio.evaluations.answers(job.id)
        assert {line["key"] for line in lines} == held_out[0] & held_out[1]
        assert max(line["tuned_extent"]["tokens"] for line in lines) == 8
