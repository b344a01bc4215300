import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from fixcore.export import to_onnx

from helpers import ROOT

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
STROKES = {
    "7": [(40, 50), (120, 50), (70, 160)],
    "4": [(250, 190), (215, 265), (305, 265), (280, 265), (285, 200), (275, 310)],
}


@pytest.fixture
def address(tmp_path):
    for file in (ROOT / "examples" / "web").iterdir():
        if file.suffix != ".onnx":
            (tmp_path / file.name).symlink_to(file)
    to_onnx("mnist-cluttered-60", tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_the_page_reads_drawn_digits_and_shows_its_fixations(address, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "install Chromium"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        for digit, points in STROKES.items():
            expect(page.locator("#answer")).to_have_text("Ready", timeout=60_000)
            board = page.locator("#board").bounding_box()
            for i, (x, y) in enumerate(points):
                page.mouse.move(board["x"] + x, board["y"] + y, steps=4)
                if i == 0:
                    page.mouse.down()
            page.mouse.up()
            expect(page.locator("#answer")).to_have_text(re.compile(rf"^{digit} .* (\d) of \1$"), timeout=60_000)
            assert page.evaluate("gaze.getContext('2d').getImageData(0, 0, 360, 360).data.some(Boolean)")
            page.screenshot(path=tmp_path / f"{digit}.png")
            page.click("#clear")
        assert not errors
