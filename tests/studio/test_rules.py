"""Rule sets, and rules on a dataset, in a run and afterwards."""

import pandas as pd
import pytest

from llm_studio import InputError
from tests.support.rules import NO_PROMISES, PROMISE, WARM, RuleJudgeStandIn, planted

NEVER_KEPT = {"name": "Secret sign-off", "contains": "zebra-crossing", "required": True}


def test_the_audit_finds_chosen_answers_that_break_a_rule_and_flips_only_what_that_mends(studio):
    rows = planted(12)
    rows[4]["rejected"] = f"{PROMISE}, idiot"
    dataset = studio.datasets.add(pd.DataFrame(rows))
    saved = studio.rule_sets.save("Support", [NO_PROMISES, WARM])
    studio.rule_sets.attach(dataset.id, saved["id"])
    promises, warm = studio.rule_checks.audit(dataset.id, saved["rules"])
    assert (promises["rows"], warm["rows"], warm["unchecked"]) == ([1, 9, 5], [], 12)
    fixed = studio.rule_checks.fix(dataset.id, saved["rules"], "No promises", flip=True)
    assert fixed.change == "Dropped 1 example (row 5), Flipped 2 examples (rows 1, 9)"
    assert studio.rule_sets.for_dataset(fixed.id).name == "Support"
    assert [
        studio.datasets.examples(fixed.id, search="refund", side=side)["total"]
        for side in ("chosen", "rejected", "prompt")
    ] == [0, 2, 0]
    with RuleJudgeStandIn() as judge:
        studio.jobs.wait(studio.rule_checks.ask(judge.settings(), [WARM], fixed.id).id, 60)
        with pytest.raises(InputError, match="nothing new"):
            studio.rule_checks.ask(judge.settings(), [WARM], fixed.id)
    (warm,) = studio.rule_checks.audit(fixed.id, [WARM])
    assert (warm["rows"], warm["unchecked"]) == ([1, 9], 0)


def test_a_run_has_its_rules_groups_and_baseline_and_no_export_has_any(studio, config, tmp_path):
    dataset = studio.datasets.add(pd.DataFrame(planted(60)).rename(columns={"topic": "client"}))
    dataset = studio.datasets.append(dataset.id, pd.DataFrame(planted(80)).drop(columns="topic").assign(client="c"))
    settings = config(
        {"rules": [NEVER_KEPT], "evaluation.baseline_prompt": "Mention the zebra.", "evaluation.group_by": "client"}
    )
    del settings["data"]["train"]
    with pytest.raises(InputError, match=r"'topic' is not one.*Choose from: client"):
        studio.experiments.submit(settings | {"evaluation": {"group_by": "topic"}}, dataset.id)
    assert studio.experiments.wait(studio.experiments.submit(settings, dataset.id).id, 200).status == "finished"
    report = studio.results.report(1)
    assert [(rule["name"], rule["checked"], rule["tuned"], rule["baseline"]) for rule in report["rules"]] == [
        ("Secret sign-off", 24, 0, 0)
    ]
    assert {group["value"] for group in report["groups"]} == {"a", "b", "c"} and report["baseline"]["tokens_saved"] > 3
    assert any(line["baseline"]["text"] != line["start"] for line in studio.results.answers(1))
    studio.exports.save(1, tmp_path / "out")
    shared = " ".join(path.read_text() for path in (tmp_path / "out").iterdir() if path.suffix in (".md", ".yaml"))
    assert "breaks the required rule" in shared and not any(word in shared for word in ("zebra", "Secret", "client"))

    studio.results.set_rules(1, [NEVER_KEPT, NO_PROMISES])
    studio.results.label_answer(1, "Secret sign-off", studio.results.answers(1)[0]["key"], passes=True)
    rule = studio.results.report(1)["rules"][0]
    assert (rule["tuned_failures"], rule["labelled"], rule["agreed"]) == (23, 1, 0)
    assert studio.evaluations.plan(1, None, None, {}).planned.plan.config.rules[1].name == "No promises"
    taught = studio.attribution.rows(1, "rule", "No promises")["rows"]
    held_out = {line["rows"][0] for line in studio.results.answers(1)}
    assert len(taught) == 20 - sum(
        PROMISE in line["chosen"] for line in studio.results.answers(1)
    ) and held_out.isdisjoint(taught)
    rerun = studio.attribution.rerun(1, "rule", "No promises")
    assert studio.datasets.get(rerun.dataset_id).examples == 80 - len(taught)
    assert studio.experiments.config(rerun.id)["rules"] == [NEVER_KEPT, NO_PROMISES]
    studio.experiments.wait(rerun.id, 200)
    studio.results.set_rules(1, [NO_PROMISES | {"required": False}])
    for pending in studio.evaluations.plan_group([1, rerun.id]):
        assert [rule.model_dump() for rule in pending.planned.plan.config.rules] == [NO_PROMISES, NEVER_KEPT]
