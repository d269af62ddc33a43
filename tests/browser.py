"""The page of `pvp view`, served on loopback and opened in headless Chromium."""

import shutil
import threading
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

from pvp.view.preview import Preview
from pvp.view.server import Server

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]


@contextmanager
def served(config, settings=None):
    """Gives the page's address."""
    with closing(Preview(config, settings)) as preview:
        server = Server(preview)
        thread = threading.Thread(target=server.serve)
        thread.start()
        try:
            yield server.url
        finally:
            server.stop()
            thread.join()


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
