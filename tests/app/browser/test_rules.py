"""From a pasted guide to a scorecard, and from there back to the data."""

import pandas as pd
from playwright.sync_api import expect

from tests.support.pairing import prompt_writer, sentence
from tests.support.rules import RuleJudgeStandIn, planted


def test_a_guide_becomes_rules_that_are_tried_and_then_audit_the_data(tab, studio):
    studio.datasets.add(pd.DataFrame(planted(80)))
    tab.go("rules/new")
    tab["guide"].fill('Never say "we will refund". Be <b>warm</b>.')
    tab.click("draft")
    expect(tab["rule.0.value"]).to_have_value("we will refund")
    tab["sample.0"].fill("Happy to say that we will refund you.")
    tab.expect_text("1: Fail")
    tab.click("add_rule")
    tab["rule.2.name"].fill("Open")
    tab.choose("rule.2.check", "Must match a pattern")
    tab["rule.2.value"].fill("(a")
    tab.expect_text("'Open' is not a regular expression")
    tab.click("remove_rule:2")
    with RuleJudgeStandIn() as judge:
        studio.endpoints.add("lab", f"{judge.url}/v1")
        tab["model"].fill("x")
        tab.choose("endpoint_model:model", "lab")
        expect(tab["url"]).to_have_value(f"{judge.url}/v1")
        tab["model"].fill("stand-in")
        tab.click("ask_questions")
        tab.click("confirm")
        tab.expect_text("1: Pass")
    tab["name"].fill("Support")
    tab.click("save")
    expect(tab["rule_sets"]).to_contain_text("Be <b>warm</b>")

    tab.go("dataset/1")
    tab.page.get_by_role("button", name="Support").click()
    tab.expect_text("Broken by 20 chosen answers")
    tab.page.get_by_role("button", name="Flip all 20").click()
    tab.expect_text("Every chosen answer keeps it")
    tab.expect_text("A run holds out 8 prompts")
    tab.page.get_by_role("button", name="Train with 30% held out").click()
    expect(tab["outlook"]).not_to_contain_text("rules")
    expect(tab["rule_set"]).to_contain_text("Support")
    expect(tab["basics"]).to_contain_text("Validation fraction 0.3; Baseline system prompt Never say")

    tab.go("dataset/2/conversations")
    tab["search"].fill("refund")
    tab.click("side:chosen")
    tab.expect_text("Nothing matches")
    tab.click("side:rejected")
    tab.click("edit_hits:drop")
    tab.expect_text("Dropped 20 examples")


def test_rules_applied_afterwards_lead_to_failing_answers_and_training_rows(trained, tab):
    trained.rule_sets.save("House", [{"name": "On <i>tea", "contains": "with tea", "required": True}])
    tab.go("experiment/1")
    tab.page.get_by_role("button", name="House").click()
    expect(tab["status"]).to_contain_text("required rule “On <i>tea”")
    assert tab["scorecard"].bounding_box()["y"] < tab["answers"].bounding_box()["y"]
    tab.click("failures:On <i>tea")
    tab.page.get_by_role("button", name="It passes").first.click()
    tab.expect_text("The check agrees with 0 of your 1 labels")
    tab["search"].fill("no such words")
    tab["search"].press("Enter")
    tab.expect_text("Nothing matches")
    tab.page.get_by_role("link", name="Training rows").click()
    tab.click("mend:drop")
    tab.page.wait_for_url("**/#experiment/2/charts")
    assert trained.datasets.get(2).change.startswith("Dropped")


def test_too_few_prompts_are_said_on_the_datasets_page_and_a_model_writes_more(tab, studio):
    studio.datasets.add(pd.DataFrame({"prompt": list(map(sentence, range(10)))}))
    tab.go("dataset/1")
    tab.page.get_by_role("link", name="Have a model write more prompts").click()
    with prompt_writer() as writer:
        tab["writer"].fill(writer.model())
        tab["prompts.count"].fill("5")
        tab.click("write")
        tab.click("confirm")
        tab.page.get_by_role("button", name="Append them").click()
    tab.expect_text("15 prompts from 15 rows")
    tab.go("dataset/2/conversations")
    tab.click("page:10")
    tab.expect_text("Model-written prompt")


def test_an_evaluation_takes_rules_groups_and_the_guide_and_compare_applies_a_set(trained, tab):
    trained.rule_sets.save("House", [{"name": "Tea", "contains": "with tea"}], guide="Mention tea.")
    trained.datasets.add(pd.DataFrame({"prompt": list(map(sentence, range(4))), "topic": list("aabb")}), "New")
    tab.go("evaluate/1")
    tab.choose("data", "New")
    tab.choose("rule_set", "House")
    expect(tab["evaluation.baseline_prompt"]).to_have_value("Mention tea.")
    tab["evaluation.group_by"].fill("topic")
    tab["generation.max_tokens"].fill("2")
    tab.click("start")
    tab.click("confirm")
    expect(tab["scorecard"]).to_contain_text("With the system prompt")
    expect(tab["groups"].get_by_text("2 prompts")).to_have_count(2)

    trained.experiments.wait(trained.experiments.submit(trained.experiments.config(1), 1).id, 200)
    tab.go("compare/1,2")
    tab.page.get_by_text("Check all these runs by one rule set").click()
    tab.page.get_by_role("button", name="House").click()
    tab.click("confirm")
    expect(tab["leaderboard"].locator(".rate")).to_have_count(2)
