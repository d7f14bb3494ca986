import json
import shutil
from dataclasses import replace

import pytest

from predictor import evaluate, get_device

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.slow
NASTY = '</td><script>console.error("ran")</script><img src="x.png">$x^$'


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    assert CHROMIUM, "this needs Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module", params=["timed", "winners"])
def report(request, small, tmp_path_factory):
    device = replace(get_device("h200"), name=NASTY)
    dataset = small.subset(
        replace(sweep, device=device, notes=replace(sweep.notes, workload=NASTY)) for sweep in small.sweeps
    )
    if request.param == "winners":
        winners = (sweep.only(sweep.configs == sweep.best) for sweep in dataset.sweeps)
        dataset = dataset.subset(replace(sweep, times_us=sweep.times_us * float("nan")) for sweep in winners)
        dataset = replace(dataset, metadata=replace(dataset.metadata, winners_only=True))
    folder = tmp_path_factory.mktemp("report")
    evaluate(dataset, folder, quick=True, command="predictor evaluate <data>")
    return folder


@pytest.mark.parametrize("size", [(1200, 768), (390, 844)], ids=["laptop", "phone"])
def test_the_page(browser, report, size):
    page, requests, errors = browser.new_page(viewport={"width": size[0], "height": size[1]}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.goto((report / "report.html").as_uri())
    (result,) = json.loads((report / "metrics.json").read_text())["results"]

    card = page.locator(".card")
    assert card.bounding_box()["y"] + card.bounding_box()["height"] < size[1]
    for text in (NASTY, result["strongest_baseline"], "95% interval", f"{result['pickers']['model']['mean']:.3f}"):
        assert text in card.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
    assert page.locator("figure svg").count() == 6
    for plot in page.locator("figure svg").all():
        assert plot.bounding_box()["height"] > 200
        assert plot.locator("path").count() > 5

    assert ("vendor library" in card.inner_text()) == ("worst" in result["pickers"]["model"])
    assert ("vendor library" in page.locator("figure svg").first.text_content()) == bool(result["references"])
    if size[0] >= 1200:
        assert page.locator(".worst .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")

    column = 4 if "worst" in result["pickers"]["model"] else 1
    orders = []
    for _ in range(2):
        page.locator(".worst th").nth(column).click()
        orders.append([float(text) for text in page.locator(f".worst td:nth-child({column + 1})").all_inner_texts()])
    assert orders[0] == sorted(orders[0]) == orders[1][::-1] != orders[1]
    assert NASTY in page.locator(".worst").inner_text()
    assert [url for url in requests if not url.startswith("data:")] == [(report / "report.html").as_uri()]
    assert not errors
