import re

from playwright.sync_api import expect


def test_a_member_is_added_tries_a_strength_starts_a_search_and_restores_their_work(trained, tab, open_tab, tiny):
    tab.go("settings")
    tab["user_name"].fill("ana")
    tab.click("user_name_go")
    expect(tab.page.locator(".secret").get_by_role("button", name="Copy")).to_be_visible()
    with open_tab(tab.page.locator(".secret .code").inner_text()) as ana:
        ana.expect_text("ana (member)")
        expect(ana["#settings"]).to_have_count(0)
        ana.go("experiment/1/strengths")
        ana["strength"].fill("0.5")
        expect(ana["delete:1"]).to_have_count(0)
        ana.click("strength_go")
        ana["strengths"].get_by_role("link", name="Results").click()
        ana.expect_text("at strength 0.5")
        for name in ("delete:2", "confirm"):
            ana.click(name)
        expect(ana.page).to_have_url(re.compile("#experiments$"))
        ana.go("trash")
        ana.click("restore:experiment-2")
        expect(ana["restore:experiment-2"]).to_have_count(0)

        ana.go("dataset/1/search")
        ana["model.name"].fill(tiny())
        ana["search.trials"].fill("none")
        ana.click("search")
        ana["problem"].get_by_role("button", name="Trials").click()
        expect(ana["search.trials"]).to_be_focused()
        ana["search.trials"].fill("2")
        for name in ("search", "confirm"):
            ana.click(name)
        ana.expect_text("at most 2 trials")
        ana["header"].get_by_role("button", name="Stop").click()
        expect(ana["resume"]).to_be_visible()
    tab.go("activity")
    tab.expect_text("restored experiment #2")
    assert (trained.experiments.get(2).owner, trained.searches.list()[0].owner) == ("ana", "ana")
