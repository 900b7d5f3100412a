"""The HTML page in a real browser, and the Markdown through a real parser."""

import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness_support import lossgap
from lossgap.nightly.running import Answer, NightResult
from lossgap.report.document import Document, Section
from lossgap.report.documents import comparison_document, night_document, scenarios_document
from lossgap.report.html import html_text
from lossgap.report.html_charts import extremes
from lossgap.report.markdown import markdown_text
from lossgap.scenarios.loading import find_scenarios
from lossgap.scenarios.running import run_scenario
from lossgap.traces.schema import LOSS
from lossgap.traces.storage import save_trace
from lossgap.verdicts.runs import compare_runs, read_pair
from made_up_nights import check, night
from made_up_traces import trace
from markdown_it import MarkdownIt

ODD = '"></table><img src=x onerror=alert(1)> `|``` $x^$ [a](b) @all {{ 7*7 }} 名'


def compared(a, b):
    runs = read_pair(a, b)
    return comparison_document(compare_runs(*runs), *runs, (Path("a"), Path("b")))


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs chromium or google-chrome on the PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    context = browser.new_context(offline=True)
    page, noticed = context.new_page(), []
    page.on("request", lambda request: noticed.append(request.url))
    page.on("console", lambda message: noticed.append(message.text))
    path = tmp_path / "report.html"

    def shown(document=None):
        if document:
            path.write_text(html_text(document), encoding="utf-8")
        page.goto(path.as_uri(), timeout=120_000)
        return page

    yield shown
    context.close()
    assert noticed == [path.as_uri()]


@pytest.fixture(scope="module")
def odd_report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    names = ("activation/first", f"activation/{ODD}", "grad/weight")
    a, b = folder / "<b>a&amp;.json", folder / "b.json"
    save_trace(trace(names=names, flags={"lr": 1}), a)
    save_trace(trace(names=names, off_from=3, flags={"lr": f"{ODD}\x1b\u202e"}), b)
    done = lossgap("compare", a, b, "--html", folder / "r.html", "--markdown", folder / "r.md")
    assert done.returncode == 1, done.stderr
    return folder


def test_the_page_leads_from_the_verdict_to_where_it_began(show):
    page = show(compared(trace(flags={"lr": 1}), trace(off_from=3, flags={"lr": 2})))
    assert "diverged at step 3: activation/second" in page.inner_text("#verdicts")
    parts = ("#verdicts", "svg", ".map", ".settings")
    tops = [page.locator(part).first.bounding_box()["y"] for part in parts]
    assert tops == sorted(tops)
    assert page.locator("svg").count() == 4
    assert page.locator("svg").first.bounding_box()["height"] > 150
    assert "noise band" in page.locator("figcaption").nth(1).inner_text()
    first = page.locator(".map tbody tr").first
    assert first.locator("th").inner_text() == "activation/second"
    cells = [cell.get_attribute("class") for cell in first.locator("td").all()]
    assert cells == ["same"] * 2 + ["out2"] * 4
    assert page.locator(".settings td").all_inner_texts() == ["lr", "1", "2"]


def test_names_stay_text_in_the_page_even_on_a_phone(show, odd_report, tmp_path):
    shutil.copy(odd_report / "r.html", tmp_path / "report.html")
    page = show()
    assert page.locator("img, script, b").count() == 0
    assert page.locator(".map tbody th").first.inner_text() == f"activation/{ODD}"
    assert page.locator(".settings td").last.inner_text() == f"{ODD}\\x1b\\u202e"
    assert "<b>a&amp;.json" in page.inner_text("body")
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_names_stay_text_in_markdown(odd_report):
    html = MarkdownIt().enable("table").render((odd_report / "r.md").read_text(encoding="utf-8"))
    assert not re.search("<(img|a|b)[ >]", html)
    assert html.count("<table>") == html.count("</table>") == 2
    assert html.count("<td>") == 6
    assert "@all" in html
    assert "@all" not in re.sub("<code.*?</code>", "", html, flags=re.S)


def test_a_night_shows_its_seeds_and_history(show):
    tonight = night(3, "0.21.0", check(0.1))
    tonight.checks[0].bisect = "lossgap bisect job.yaml --good 0.18.0 --bad 0.21.0"
    arms = [{seed: trace(off_from=off) for seed in (1, 2, 3)} for off in (2, None)]
    earlier = [night(1, "0.18.0", check(0.0)), night(2, "0.19.0", check(0.0, job_hash="other"))]
    result = NightResult(tonight, [Answer(tonight.checks[0], *arms)], earlier, [], 0, Path("t"))
    page = show(night_document(result))
    assert page.locator("#history .badge").all_inner_texts() == ["failed", "passed"]
    assert page.inner_text("dd.code") == tonight.checks[0].bisect
    assert "margin" in page.locator("figcaption").nth(1).inner_text()
    assert "| `night-1`" in markdown_text(night_document(result))


def test_a_real_scenario_shows_both_arms(show, lossgap_session):
    (scenario,) = find_scenarios(["router-padding-capacity"])
    page = show(scenarios_document([run_scenario(lossgap_session, scenario)]))
    without, with_fix = page.locator("h3").all_inner_texts()[:2]
    assert without.startswith("Without fix: diverged at step 1")
    assert with_fix.startswith("With fix: identical")
    assert page.locator(".map tbody th").first.inner_text().startswith("routing/")


def test_the_band_is_the_one_that_the_verdict_used():
    (panel,) = compared(trace(), trace(off_from=3)).sections[0].panels
    assert panel.curves[0].band.tolist() == pytest.approx([4e-4] * 6)


@pytest.mark.parametrize("value", [math.nan, math.inf, 1e308])
def test_a_broken_loss_is_drawn(value):
    broken = trace(steps=2)
    broken.steps[-1].metrics[LOSS] = value
    html = html_text(compared(trace(steps=2), broken))
    assert ("NaN, infinite or missing" in html) == (not math.isfinite(value))


def test_runs_with_nothing_in_common_still_get_a_page():
    assert "not-comparable" in html_text(compared(trace(), trace(steps=0)))


def test_thinning_keeps_a_lone_spike_and_a_nan():
    values = np.zeros(1_000_000)
    values[[123_456, 654_321]] = 9.0, math.nan
    kept = extremes(values)
    assert len(kept) <= 1002
    assert {123_456, 654_321} <= set(kept)


def test_markdown_fits_in_a_comment_and_keeps_the_failure():
    rows = [("details", "x" * 3000)]
    sections = [Section(title=f"s{n}", outcome="passed", finding="", rows=rows) for n in range(99)]
    sections.append(Section(title="last", outcome="failed", finding="", rows=[("why", "this")]))
    text = markdown_text(Document(title="lossgap run", facts=[], sections=sections))
    assert len(text) < 65_536
    assert "<details open><summary><code>last" in text
    assert text.count("<details") == text.count("</details>")


def test_a_report_never_replaces_an_input(tmp_path):
    save_trace(trace(), path := tmp_path / "a.json")
    before = path.read_text()
    assert lossgap("compare", path, path, "--html", path).returncode == 2
    assert path.read_text() == before
