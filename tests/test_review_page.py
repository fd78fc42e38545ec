"""The review page, in a real browser."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import skip_if_unavailable
from helpers import SOURCE, TRANSLATION, write_lines
from playwright.sync_api import expect, sync_playwright

from qe_mtl_nb.core.rows import Prediction
from qe_mtl_nb.formats.lines import Record
from qe_mtl_nb.reporting.job import Scored
from qe_mtl_nb.reporting.review import write_review
from qe_mtl_nb.scoring.estimates import Estimate, Segment


@pytest.fixture
def page():
    """Fails the test if the page has a script error or asks for anything from outside."""
    with skip_if_unavailable(LookupError):
        if not (chromium := shutil.which("chromium")):
            raise LookupError("No chromium on the PATH.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page, faults = browser.new_page(offline=True), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
        yield page
        assert not faults


def column(page, number):
    return page.locator(f"#rows td:nth-child({number})").all_text_contents()


def show(page, model, translations, scores):
    """Opens a page on which each row's last word, and the gap before it, are BAD."""

    def scored(number, translation, score):
        segment = Segment("Da.", translation, None, True)
        p_bad = np.array([0.1] * (len(segment.words) - 1) + [0.9])
        prediction = Prediction(score, {"words": p_bad, "gaps": np.append(p_bad, 0)})
        estimate = Estimate.of(segment, prediction, {"words": 0.5, "gaps": 0.5}, ["windowed"] * (number % 1000 == 0))
        return Scored(Record({}, {"translation": Path("mt")}, number), estimate)

    write_review(map(scored, range(1, len(scores) + 1), translations, scores), Path("out.html"), "mt", model.card)
    page.goto(Path("out.html").absolute().as_uri())


def test_users_text_stays_text(page, score):
    texts = ["</script><script>document.title = 'run'</script>", "<!--<script>", "<img src=x> &amp;  {{ 1 }} 👍🏽", ""]
    write_lines("src", [SOURCE] * 4 + ["<b>Da</b>"])
    write_lines("<i>mt", [*texts, TRANSLATION])
    assert not score("-s", "src", "-t", "<i>mt", "-o", "out.html").failed
    page.goto(Path("out.html").absolute().as_uri())
    assert column(page, 5)[0] == "empty translation"
    page.select_option("#order", "file")
    assert column(page, 4) == [*texts, TRANSLATION] and column(page, 3)[-1] == "<b>Da</b>"
    assert page.title() == page.inner_text("h1") == "Review: <i>mt" and not page.locator("img, b, i").count()


@pytest.mark.usefixtures("run")
def test_marks_follow_the_direction_of_the_text(page, model):
    show(page, model, ["👍 one two", "iPad جهاز جديد"], [1.0, 2.0])
    for cell, step in zip(page.locator("#rows td:nth-child(4)").all(), [1, -1], strict=True):
        parts = cell.locator("span").all()
        assert [part.get_attribute("class") for part in parts] == ["word", "word", "gap", "word bad"]
        assert all(np.sign(np.diff([part.bounding_box()["x"] for part in parts])) == step)
        light, dark = (part.evaluate("part => getComputedStyle(part).backgroundColor") for part in parts[::3])
        assert float(light.strip(")").split()[-1]) < 0.05 < 0.3 < float(dark.strip(")").split()[-1])


@pytest.mark.usefixtures("run")
def test_ten_thousand_rows_are_paged_and_filtered(page, model):
    scores = np.random.default_rng(0).permutation(10_000) / 100
    show(page, model, [f"Row n{number}x" for number in range(10_000)], scores.tolist())
    assert column(page, 2) == [f"{score / 100:.2f}" for score in range(100)]
    page.click("#next")
    assert column(page, 2)[0] == "1.00"
    bars = page.locator("#histogram button")
    assert [bar.get_attribute("title") for bar in bars.all()] == [f"{n} to {n + 5}: 500 rows" for n in range(0, 100, 5)]
    bars.nth(3).click()
    assert column(page, 2)[0] == "15.00"
    page.click("[type=reset]")
    expect(page.locator("#count")).to_have_text("Rows 1 to 100 of 10000")
    page.select_option("#flag", "windowed")
    assert sorted(map(int, column(page, 1))) == list(range(1000, 10_001, 1000))
    page.fill("#search", "N999X")
    assert column(page, 1) == ["1000"]
    page.fill("#low", str(scores[999] + 1))
    expect(page.locator("#count")).to_have_text("No row matches.")
