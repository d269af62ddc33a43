"""The page in a real browser."""

import shutil

import cv2
import numpy as np
import pytest
from browser import chromium, served
from pipelines import call, source
from playwright.sync_api import expect

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="install Chromium")

COUNTED_BLUR = """
import cv2
@pvp.node
def blur(image: pvp.Image) -> pvp.Image:
    with open(pathlib.Path(__file__).with_name("calls"), "a") as calls:
        calls.write("x")
    return cv2.blur(image, (3, 3))
"""
PIXELS = "canvas => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
    faults, hosts = [], set()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: hosts.add(request.url.split("/")[2].partition(":")[0]))
    expect.set_options(timeout=20_000)
    yield page
    page.close()
    assert not faults
    assert hosts == {"127.0.0.1"}


def test_moving_a_threshold_shows_new_edges_and_does_not_blur_again(page, write_config, tmp_path):
    nodes = [
        source("src", "image", "photos"),
        call("soft", {"library": "mine.py", "name": "blur"}),
        call("edges", "canny", params={"threshold1": 40, "threshold2": 120}),
    ]
    photo = cv2.imread(tmp_path / "photos/0.png")
    before, after = (cv2.Canny(cv2.blur(photo, (3, 3)), 40, high) for high in (120, 250))
    assert (before != after).any()
    with served(write_config(nodes, "src -> soft -> edges", code=COUNTED_BLUR)) as url:
        page.goto(url)
        canvas = page.locator('[data-node="edges"] canvas')
        np.testing.assert_array_equal(canvas.evaluate(PIXELS)[::4], before.ravel())

        page.locator('[data-key="edges.threshold2"] [type=range]').fill("250")
        expect(page.locator("#flags")).to_have_text("--set edges.threshold2=250")
        np.testing.assert_array_equal(canvas.evaluate(PIXELS)[::4], after.ravel())
        assert (tmp_path / "calls").read_text() == "x"
        page.click("#copy")
        assert page.evaluate("navigator.clipboard.readText()") == "--set edges.threshold2=250"

        page.click('[data-node="src"]')
        page.click("aside canvas")
        page.wait_for_function("() => document.getElementById('full').naturalWidth === 64")
        box = page.locator("#full").bounding_box()
        page.mouse.move(box["x"] + box["width"] * 10.5 / 64, box["y"] + box["height"] * 20.5 / 48)
        expect(page.locator("#pixel")).to_have_text("x 10 y 20 B {} G {} R {}".format(*photo[20, 10]))
        page.keyboard.press("Escape")

        nodes[2]["params"]["threshold2"] = 90  # The file's value takes over from the one tried.
        write_config(nodes, "src -> soft -> edges")
        expect(page.locator("#flags")).to_be_empty()
        page.keyboard.press("ArrowRight")
        expect(page.locator("#count")).to_have_text("2 of 3")


def test_names_and_messages_stay_text(page, write_config, tmp_path):
    marked = "<i>a&amp;\"'b"
    code = f"@pvp.node\ndef fail(image: pvp.Image) -> int:\n    {marked!r}\n    raise ValueError({marked!r})"
    (tmp_path / "photos/0.png").rename(tmp_path / f"photos/0{marked}.png")
    nodes = [source("src", "image", "photos"), call(marked, {"library": "mine.py", "name": "fail"})]
    with served(write_config(nodes, {"source": "src", "receiver": marked}, code=code)) as url:
        page.goto(url)
        for place in ("#name", "#doc", "#item", "aside .error", ".failed .head", ".failed .body", "#wires"):
            expect(page.locator(place)).to_contain_text(marked)
        write_config([call("a", marked)])
        expect(page.locator("#problems")).to_contain_text(marked)
        assert page.locator("i:not(.share > i)").count() == 0
