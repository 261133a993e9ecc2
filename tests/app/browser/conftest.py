import json
import os
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.chromium import launch_chromium
from tests.support.processes import Server

WAIT = int(os.environ.get("BROWSER_WAIT_MS", "120000"))
expect.set_options(timeout=WAIT)
# A chart is a canvas, so this records the text that is drawn on each.
RECORD_CANVAS_TEXT = """
const { fillText } = CanvasRenderingContext2D.prototype;
CanvasRenderingContext2D.prototype.fillText = function (words, ...position) {
  (this.canvas.words ??= new Set()).add(String(words));
  fillText.call(this, words, ...position);
};
"""


class BrowserTab:
    """A browser tab, which records the frames that it received, its requests and its errors."""

    def __init__(self, page, link):
        self.page, self.origin = page, "/".join(link.split("/")[:3])
        self.received, self.requests, self.errors, self.clicks = [], [], [], 0
        page.on("websocket", lambda socket: socket.on("framereceived", lambda text: self.received.append(text)))
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(error))
        page.add_init_script(RECORD_CANVAS_TEXT)
        page.goto(link)

    def __getitem__(self, name):
        return self.page.locator(f'[data-test="{name}"], [data-action="{name}"]').first

    def click(self, name):
        self.clicks += 1
        self[name].click()

    def go(self, location):
        self.page.evaluate("(hash) => { window.location.hash = hash }", location)

    def expect_text(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def choose(self, dropdown, option):
        expect(self.page.locator(".ms-Dialog")).to_have_count(0)  # One that is fading still takes the focus back.
        self[dropdown].click()
        self.page.locator(".ms-Dropdown-items").get_by_text(option, exact=True).click()

    def upload(self, path):
        self.page.locator("input[type=file]").set_input_files(path)
        self.clicks += 1
        self.page.get_by_role("button", name="Upload").click()

    def download(self, name):
        with self.page.expect_download() as started:
            self.click(name)
        return started.value.path()

    def use_phone_viewport(self):
        self.page.set_viewport_size({"width": 390, "height": 800})

    def chart_labels(self, key):
        canvas = self[key].locator("canvas")
        expect(canvas).to_be_visible()
        return set(canvas.evaluate("(canvas) => [...(canvas.words ?? [])]"))

    def fits_the_viewport(self):
        return self.page.evaluate(
            "[...document.querySelectorAll('#wave-root, #wave-root div')]"
            ".every((box) => box.closest('.s, .ms-Dropdown') || box.getBoundingClientRect().right <= innerWidth + 1)"
        )

    def chart_sizes(self, key):
        """Returns the number of rows in each version of a chart's data."""
        changes = [change for text in self.received for change in json.loads(text).get("d", [])]
        packed = [
            c["d"]["data"] if c["k"] == key else c["v"]
            for c in changes
            if (c.get("k") == key and "d" in c) or c.get("k") == f"{key} data"
        ]
        return [len(json.loads(data.removeprefix("rows:"))[1]) for data in packed]


@pytest.fixture(scope="package")
def open_tab():
    with sync_playwright() as playwright:
        browser = launch_chromium(playwright)

        @contextmanager
        def opened(link):
            with browser.new_context(viewport={"width": 1280, "height": 900}, reduced_motion="reduce") as context:
                context.set_default_timeout(WAIT)
                tab = BrowserTab(context.new_page(), link)
                yield tab
                assert tab.errors == []
                assert [url for url in tab.requests if not url.startswith((tab.origin, "data:"))] == []

        yield opened


@pytest.fixture
def server(studio, hub_environment):
    with Server(studio.home, env=hub_environment) as running:
        yield running


@pytest.fixture
def tab(open_tab, server):
    with open_tab(server.link) as opened:
        yield opened
