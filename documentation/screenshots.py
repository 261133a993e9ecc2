"""Retakes the manual's screenshots, in a scratch workspace with the bundled example. Run `make screenshots`."""

import secrets
import tempfile
from pathlib import Path

import httpx
from playwright.sync_api import Page, sync_playwright

from llm_studio import Studio
from llm_studio.data import example
from tests.support.chromium import launch_chromium
from tests.support.processes import COMMAND, Server

IMAGES = Path(__file__).with_name("images")
MODEL = {"name": "HuggingFaceTB/SmolLM2-135M-Instruct"}
# Model-written questions, each with a user's correction or with none.
TRAFFIC = {
    "Where is my parcel?": "Send me your order number, and I will look.",
    "How do I reset my password?": None,
    "Can I change my delivery address?": "Yes, until it ships. Tell me the new one.",
    "My basil keeps wilting.": None,
}


def send_traffic(studio: Studio, url: str) -> None:
    studio.aliases.set("support", 1, keep_traffic=True)
    headers = {"Authorization": f"Bearer {studio.api_keys.add('shop')['key']}"}
    with httpx.Client(base_url=f"{url}v1", headers=headers, timeout=300, trust_env=False) as client:
        for question, correction in TRAFFIC.items():
            request = {"model": "support", "messages": [{"role": "user", "content": question}], "max_tokens": 64}
            reply = client.post("chat/completions", json=request).raise_for_status().json()
            feedback = {"better_answer": correction} if correction else {"good": True}
            client.post("feedback", json={"id": reply["id"], **feedback}).raise_for_status()


def open_page(page: Page, location: str, words: str) -> None:
    page.evaluate("(hash) => { window.location.hash = hash }", location)
    page.get_by_text(words).first.wait_for()


def save(page: Page, name: str, height: int = 800) -> None:
    page.set_viewport_size({"width": 1280, "height": height})
    page.evaluate("scrollPageTo(0)")
    page.wait_for_timeout(3000)  # For the charts, and a form's estimate.
    page.screenshot(path=IMAGES / f"{name}.png")


def take_screenshots(page: Page, search_id: int) -> None:
    open_page(page, "experiment/1/results", "Answer length")
    save(page, "scorecard", 1170)
    open_page(page, f"search/{search_id}", "Read the answers side by side")
    save(page, "search", 1100)
    open_page(page, "alias/support", "Learn from it")
    save(page, "traffic", 1000)
    open_page(page, "cluster", "Add a cluster")
    save(page, "cluster", 700)
    open_page(page, "dataset/1/make-pairs", "Who writes")
    page.get_by_role("button", name="From a style guide").click()
    page.get_by_label("Style guide").fill("Answer warmly, in at most two short sentences.")
    save(page, "style-guide")
    open_page(page, "new/1", "Set up the experiment")
    page.get_by_role("button", name="Recipes and config files").click()
    page.locator('[data-test="recipe"]').click()
    page.get_by_role("option", name="Tülu 3").click()
    save(page, "recipe", 1100)
    open_page(page, "add", "Upload your table")
    page.locator("input[type=file]").set_input_files(example.FILE)
    page.get_by_role("button", name="Upload").click()
    page.get_by_text("Check the columns").wait_for()
    save(page, "columns")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        Server(home, command=COMMAND, env={"LLM_STUDIO_TOKEN": secrets.token_urlsafe()}) as server,
        sync_playwright() as playwright,
    ):
        studio = Studio(home)
        dataset = studio.datasets.add_example()
        settings = {"model": MODEL, "rules": example.RULES, **example.RECIPE}
        studio.experiments.wait(studio.experiments.submit(settings, dataset).id)
        search = studio.searches.start(
            {"model": MODEL, "generation": {"max_tokens": 64}, "search": {"trials": 6}}, dataset
        )
        studio.searches.wait(search.id)
        send_traffic(studio, server.url)
        page = launch_chromium(playwright).new_page()
        page.goto(server.link)
        take_screenshots(page, search.id)


if __name__ == "__main__":
    main()
