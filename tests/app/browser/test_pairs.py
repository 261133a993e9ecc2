import json
import zipfile

from playwright.sync_api import expect

from llm_studio.studio.votes import LinkTarget
from tests.support.pairing import grade, graded_writer, grader, make_finished_pairs, prompts


def upload_prompts(tab, tmp_path, count):
    prompts(count).to_csv(tmp_path / "asked.csv", index=False)
    tab.upload(tmp_path / "asked.csv")
    tab.expect_text("Next, the studio makes pairs of them")
    tab.click("proceed")


def train(tab, model):
    tab.click("train")
    tab["model.name"].fill(model)
    for name in ("advanced", "section:generation", "section:evaluation"):
        tab.click(name)
    for name, value in {"generation.max_tokens": "4", "evaluation.samples": "0"}.items():
        tab[name].fill(value)
    tab.click("start")
    tab.click("confirm")
    assert "adapter_model.safetensors" in zipfile.ZipFile(tab.download("download")).namelist()


def test_from_prompts_to_an_adapter_by_a_judge(studio, tab, tiny, tmp_path):
    upload_prompts(tab, tmp_path, 24)
    with graded_writer() as writer, grader() as judge:
        tab.click("kind:endpoint")
        for name, value in {"url": f"{judge.url}/v1", "model": "critic", "writer": writer.model()}.items():
            tab[name].fill(value)
        tab.click("try")
        tab.expect_text("in up to 120 requests")
        assert writer.requests == []
        tab.click("confirm")
        tab.expect_text("The other 14 will take about")
        expect(tab["pairs"]).to_contain_text("Model-labelled: critic")
        expect(tab["result"]).to_contain_text("Length bias")
        tab.click("rest")
        tab.click("confirm")
        expect(tab["result"]).to_contain_text("24 of 24")
        assert (len(writer.requests), len(judge.requests)) == (96, 288)
        lines = [json.loads(line) for line in tab.download("download").read_text().splitlines()]
        assert [line["provenance"]["label"] for line in lines] == ["model-labelled"] * 24
        train(tab, tiny())

        tab.go("experiment/1/rounds")
        expect(tab["url"]).to_have_value(f"{judge.url}/v1")
        studio.jobs.wait(studio.results.judge(1, judge.settings(model="critic")).id, 120)
    report = studio.results.report(1)
    assert report["answers"]["agreement"] is None and report["answers"]["made_labels_as"] == "judge"


def test_from_prompts_to_an_adapter_by_votes_through_a_colleagues_link(studio, tab, open_tab, tiny, tmp_path):
    upload_prompts(tab, tmp_path, 12)
    with graded_writer() as writer:
        tab["writer"].fill(writer.model("hidden-writer"))
        tab.click("use_all")
        tab.click("confirm")
        tab["colleague"].fill("Ana <b>")
    tab.click("colleague_go")
    with open_tab(tab.page.locator(".secret .code").inner_text()) as ana:

        def press(key, votes):
            ana.page.keyboard.press(key)
            ana.expect_text(f"Votes of Ana <b>: {votes}.")

        ana.expect_text("Which answer is better?")
        ana.page.keyboard.press("ArrowDown")  # It scrolls, and is no vote.
        for key, votes in (("t", 1), ("u", 0), ("x", 1)):
            press(key, votes)
        skipped = ana.page.locator(".matchup").get_attribute("id")
        ana.page.keyboard.press("s")
        expect(ana.page.locator(".matchup")).not_to_have_id(skipped)
        ana.page.reload()
        ana.expect_text("Votes of Ana <b>: 1.")
        ana.page.keyboard.press("q")
        expect(ana["correction"]).to_be_focused()
        ana.page.keyboard.type(", at last")
        ana.page.reload()
        expect(ana["correction"]).to_be_focused()
        press("Enter", 2)
        for votes in range(3, 12):
            left = ana.page.locator(".matchup .text").first.inner_text()
            ana.page.keyboard.press("ArrowLeft" if grade(left) == 4 else "ArrowRight")
            ana.expect_text(f"Votes of Ana <b>: {votes}." if votes < 11 else "Nothing is left to label")
        assert "hidden-writer" not in "".join(ana.received)
        expect(tab["labellers"]).to_contain_text("Ana <b>: 11 votes")
        tab["colleague"].fill("ana <B>")
        tab.click("colleague_go")
        expect(tab["problem"]).to_contain_text("has a link to these pairs already")
        tab.click("close")
        tab.page.get_by_text("Revoke", exact=True).click()
        tab.click("confirm")
        ana.expect_text("does not work any more")
    tab["colleague"].fill("Ana <b>")
    tab.click("colleague_go")
    tab.expect_text("Is this the same person?")
    tab.click("confirm")
    train(tab, tiny())
    pairs = studio.dataset_folder(studio.experiments.get(1).dataset_id).examples()
    corrected = [pair for pair in pairs if pair.answer["content"].endswith("?, at last")]
    assert [grade(pair.answer["content"]) for pair in pairs if pair not in corrected] == [4] * 9 and len(corrected) == 2
    assert {pair.provenance.judged_by for pair in pairs} == {"Ana <b>"}


def test_a_double_click_is_one_vote(studio, tab):
    with graded_writer() as writer:
        job = make_finished_pairs(studio, 8, writer.model())
    tab.go(f"pairs/{job}/label")
    tab.expect_text("Your votes: 0.")
    # The page times both clicks, so that a busy machine cannot draw them apart.
    double_click = """async (gap) => {
      const button = () => document.querySelector('[data-action^="vote:left"]');
      const clicks = [0, gap].map((delay) => {
        const click = new MouseEvent("click", { bubbles: true });
        return Object.defineProperty(click, "timeStamp", { value: 10_000 * gap + delay });
      });
      const pair = button().dataset.action;
      button().dispatchEvent(clicks[0]);
      while (button().dataset.action === pair) await new Promise(requestAnimationFrame);
      button().dispatchEvent(clicks[1]);
    }"""
    for gap in (60, 150, 250):
        tab.page.evaluate(double_click, gap)
    tab.page.keyboard.press("t")
    expect(tab["label"]).to_contain_text("Your votes: 4.")
    votes = studio.votes.pool(LinkTarget(kind="pairs", id=job)).votes.history
    assert [vote.winner == "tie" for vote in votes] == [False, False, False, True]


def test_pasted_lines_are_a_dataset(studio, tab):
    tab.click("have:prompts")
    tab["lines"].fill('Tea, or "coffee"?\n\n  Maps?\n')
    tab.click("paste")
    tab.expect_text("From Pasted prompts, with 2 examples")
    examples = studio.dataset_folder(1).examples()
    assert [(example.rows, example.prompt[0]["content"]) for example in examples] == [
        ((1,), 'Tea, or "coffee"?'),
        ((3,), "Maps?"),
    ]
