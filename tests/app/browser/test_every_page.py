import pytest
from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

from llm_studio.records.search import Confirmation, Score, Trial
from llm_studio.studio.votes import LinkTarget
from tests.support.every_page import LOCATIONS, add_one_of_everything, fill
from tests.support.processes import Server

RUN_AXE = """async () => {
  const options = { runOnly: ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa"], resultTypes: ["violations"] };
  const { violations } = await axe.run(options);
  return violations.flatMap(({ help, nodes }) => nodes.map((node) => `${help}: ${node.html.slice(0, 200)}`));
}"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Its path has no place to break, and is wider than a column."""
    monkeypatch.setenv("LLM_STUDIO_HOME", str(home := tmp_path / ("workspace" * 10)))
    return home


@pytest.fixture
def ids(two_runs, config, tmp_path):
    ids = add_one_of_everything(two_runs, config(), tmp_path)
    two_runs.jobs.cancel(ids["search_id"])
    folder = two_runs.searches.folder(ids["search_id"])
    default = {"settings": folder.plan(two_runs.home).space.default, "state": "complete", "seconds": 60}
    trials = [Trial(number=n, experiment_id=n, result=Score(value=n / 4), **default) for n in (1, 2)]
    rates = {"best": 0.5, "default": 0.25, "win_rate": 0.7, "win_rate_interval": (0.6, 0.8)}
    won = {"trials": trials, "best_trial": 2, "confirmation": Confirmation(prompts=30, verdict="better", **rates)}
    folder.state().with_changes(**won).write(folder.state_file)
    two_runs.users.add("ana")
    for name in ("evaluation_id", "pairs_id"):
        assert two_runs.jobs.wait(ids[name], 200).status == "finished"
    return ids


def open_page(tab, location):
    answered = tab.received.count("{}")
    tab.go(location)
    while tab.received.count("{}") == answered:
        tab.page.wait_for_timeout(20)
    expect(tab.page.locator(".s h1, .s h2").first).to_be_visible()


def test_every_page_passes_axe_in_both_themes_fits_a_phone_and_has_at_most_one_banner(studio, ids, open_tab):
    faults = {}
    with Server(studio.home) as server:
        for theme in ("light", "dark"):
            studio.preferences.set_theme(theme)
            with open_tab(f"{server.link}#queue") as tab:
                tab.expect_text("Preference Studio")
                tab.page.evaluate(AXE_SCRIPT)
                if theme == "dark":
                    tab.use_phone_viewport()
                for location in fill(LOCATIONS, ids).split():
                    open_page(tab, location)
                    found = tab.page.evaluate(RUN_AXE)
                    found += ["several banners"] * (tab.page.locator(".banner").count() > 1)
                    found += [f"{location} is not shown"] * tab["problem"].count()
                    found += ["too wide"] * (not tab.fits_the_viewport())
                    faults |= dict.fromkeys(found, (theme, location))
            secret = studio.links.add(LinkTarget(kind="pairs", id=ids["pairs_id"]), f"Ben in the {theme}")
            with open_tab(f"{server.url}shared/{secret}/") as tab:
                tab.expect_text("Which answer is better?")
                tab.page.evaluate(AXE_SCRIPT)
                faults |= dict.fromkeys(tab.page.evaluate(RUN_AXE), (theme, "a colleague's link"))
    assert not faults, "\n".join(f"{place} {fault}" for fault, place in faults.items())
