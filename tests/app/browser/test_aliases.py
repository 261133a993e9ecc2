import re

import openai
from playwright.sync_api import expect

from tests.support.tables import user
from tests.support.traffic import keep

MARKUP = "<img src=x onerror=alert(1)> **Hi**"


def test_an_alias_is_served_thumbed_learnt_from_promoted_and_rolled_back(two_runs, server, tab):
    def serve_it():
        expect(tab.page.locator(".ms-Dialog")).to_contain_text("breaks a required rule")
        tab.click("confirm")

    def ask(text, **options):
        return client.chat.completions.create(model="support", messages=[user(text)], max_tokens=6, **options)

    tab.go("aliases")
    tab["name"].fill("support")
    tab.choose("experiment", two_runs.experiments.get(2).title)
    tab.click("make_alias")
    serve_it()
    tab.expect_text("Nothing is kept yet")
    tab.go("alias/support/settings")
    tab.page.get_by_text("Keep traffic", exact=True).click()
    tab.click("save")
    tab.expect_text("Keeps traffic")
    keep(two_runs, 0, days_ago=5)
    tab["keep_days"].fill("3")
    tab.click("save")
    tab.expect_text("The oldest conversations go at once")
    assert two_runs.traffic.conversations("support")["total"] == 1
    tab.click("confirm")
    expect(tab.page.locator(".ms-Dialog")).to_have_count(0)
    tab["key_name"].fill("Shop")
    tab.click("key_name_go")
    address = re.search(r"base_url='(.*?)'", tab["call"].text_content())[1]
    client = openai.OpenAI(base_url=address, api_key=tab["api_keys"].locator(".code").text_content())
    ask("Tea?", user="ada")
    ask(MARKUP, user=MARKUP, metadata={MARKUP: MARKUP})
    key = f"{ask('Rain?').id},0"

    tab.go("alias/support/conversations")
    expect(tab["conversations"]).to_contain_text(f"{MARKUP}: {MARKUP}")
    expect(tab["conversations"].locator("img")).to_have_count(0)
    tab.click(f"bad:{key}")
    tab.click(f"correct:{key}")
    tab["better_answer"].fill("Take a coat.")
    tab.click("confirm")
    tab.click("filter:corrected")
    expect(tab["conversations"]).to_contain_text("1 conversation")
    expect(tab["conversations"]).to_contain_text("Take a coat.")
    tab.click("filter:all")
    tab["user"].fill("ada")
    tab.click("search_go")
    tab.click("delete_user")
    tab.click("confirm")
    tab.expect_text("No conversation matches")

    tab.go("alias/support")
    expect(tab["by_model"]).to_contain_text(re.compile(r"0% .* of 1"))
    assert "#2" in tab.chart_labels("chart_0")
    tab.click("dataset:pairs")
    tab.expect_text("Corrections of support")
    assert two_runs.datasets.examples(2)["examples"][0]["chosen"][0]["content"] == "Take a coat."

    tab.go("alias/support/promote")
    tab.click("compare:1")
    expect(tab["head_to_head"]).to_contain_text("Signs off")
    tab.click("promote:1")
    serve_it()
    expect(tab["header"]).to_contain_text("Points to #1")
    ask("Soup?")
    tab.click("rollback:2")
    expect(tab["header"]).to_contain_text("Points to #2")
    assert [row["requests"] for row in two_runs.traffic.stats("support")["by_experiment"]] == [1, 2]
    tab.use_phone_viewport()
    for page in ("", "/conversations", "/settings"):
        tab.go(f"alias/support{page}")
        expect(tab[page[1:] or "by_model"]).to_be_visible()
        assert tab.fits_the_viewport()
