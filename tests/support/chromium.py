"""Starting the Chromium that `make browser` has found or installed."""

import os
import shutil

# The headless shell comes first: it opens a tab with less work than a whole browser.
PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
ARGUMENTS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
ARGUMENTS += ["--disable-gpu"]  # Emulating one takes much of the CPU.
ARGUMENTS += ["--font-render-hinting=none"]  # Or the headless shell spaces letters as no user's browser does.


def launch_chromium(playwright):
    """With no program on PATH or in CHROMIUM, it is Playwright's own."""
    program = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, PROGRAMS)), None)
    return playwright.chromium.launch(executable_path=program, args=ARGUMENTS)
