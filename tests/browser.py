"""Headless Chromium, kept off the network."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from tests.cli.commands import PATIENCE

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture(scope="module")
def browser():
    """Not for the session: Playwright keeps an event loop running in this thread."""
    with chromium() as browser:
        yield browser


@contextmanager
def visiting(browser, address, width=1400, **options):
    """The page with its charts drawn. It may log no error, and ask for nothing but itself."""
    page, faults = browser.new_page(viewport={"width": width, "height": 900}, **options), []
    page.set_default_timeout(1000 * PATIENCE)
    page.on("console", lambda said: said.type in ("error", "warning") and faults.append(said.text))
    page.on("pageerror", lambda error: faults.append(error))
    own = urlsplit(address)[:3]
    page.on("request", lambda asked: urlsplit(asked.url)[:3] == own or faults.append(asked.url))
    try:
        page.goto(address)
        page.wait_for_selector("main[data-drawn]")
        yield page
    finally:
        page.close()
        assert not faults


def epochs_in_view(page):
    """The span of the first chart."""
    return page.evaluate("(({start, end}) => end - start)(Bokeh.documents[0].roots()[0].x_range)")


def drag_across(page):
    """From 30 % to 60 % of the first chart's width."""
    box = page.locator(".plot").first.bounding_box()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 60, steps=4)
    page.mouse.up()


def drawn_curves(page):
    """Each line's epochs and values, chart by chart, as Bokeh holds them."""
    return page.evaluate(
        """() => Bokeh.documents.flatMap(each => each.roots()).map(plot =>
            plot.renderers.filter(each => each.glyph.type === "Line").map(
                ({data_source: {data}}) => [[...data.x], [...data.y]]))"""
    )
