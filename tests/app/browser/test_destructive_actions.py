"""Nothing is destroyed by a slip or unannounced."""

from playwright.sync_api import expect

from llm_studio.studio.votes import LinkTarget
from tests.support.tables import user


def test_a_double_click_destroys_at_most_what_it_was_aimed_at_and_a_deletion_names_all(trained, tab):
    for name in ("First", "Second"):
        trained.api_keys.add(name)
        trained.links.add(LinkTarget(kind="experiment", id=1), name)
    tab.go("settings")
    for card in ("api_keys", "links"):
        tab[card].get_by_role("button", name="Revoke").first.dblclick(delay=100)
        expect(tab.page.locator(".ms-Dialog-main")).to_contain_text("First")
        tab["confirm"].dblclick(delay=100)
        expect(tab[card]).not_to_contain_text("First")
    assert [key["name"] for key in trained.api_keys.list()] == [link.name for link in trained.links.all()] == ["Second"]

    trained.votes.add(1, [user("Hi")], {"start": "a", "tuned": "b"}, "tuned")
    trained.evaluations.start(1, settings={"evaluation.prompts": 2, "generation.max_tokens": 2})
    tab.go("experiments")
    tab.click("delete:1")
    expect(tab.page.locator(".ms-Dialog-main")).to_contain_text("1 evaluation, 1 chat vote, 1 shared link")
