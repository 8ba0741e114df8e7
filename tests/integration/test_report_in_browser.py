"""An evaluation's report in headless Chromium."""

import json
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.score_files import evaluate_scores, normal, scored

ATTACK = "<script>document.title='ran'</script><img src=x onerror=alert(1)>\"'{{7*7}}$\\x$ \u732b"


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for argument in (
        "--headless",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost",
    ):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield running


@pytest.fixture(scope="module")
def report(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    columns = {"detector": f"detector {ATTACK}", "domain": f"domain {ATTACK}", ATTACK: ATTACK}
    rewrites = scored("ai", normal(60, 1), method=f"_method {ATTACK}", text=f"The dog {ATTACK}", **columns)
    data = [
        *scored("human", normal(200), text=f"human {ATTACK}", **columns),
        *scored("ai", normal(60, 2), text=f"The cat {ATTACK}", **columns),
        *(row | {"faithful": n % 2, "strict": n % 4 == 1} for n, row in enumerate(rewrites)),
    ]
    evaluate_scores(folder, [row | {"id": f"{row['id']} {ATTACK}"} for row in data], by=[ATTACK])
    browser.get_log("performance")
    browser.get((folder / "out/report.html").as_uri())
    browser.execute_script("document.querySelectorAll('details').forEach(each => each.open = true)")
    return browser


def texts(page, selector):
    return [element.text for element in page.find_elements(By.CSS_SELECTOR, selector)]


def test_it_opens_without_an_error_or_a_request(report):
    events = [json.loads(line["message"])["message"] for line in report.get_log("performance")]
    urls = [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]
    assert [url for url in urls if not url.startswith(("data:", "chrome:"))] == [report.current_url]
    assert report.get_log("browser") == []
    assert [image.get_property("naturalWidth") > 0 for image in report.find_elements(By.TAG_NAME, "img")] == [True] * 5


def test_the_users_text_stays_text(report):
    (shown,) = texts(report, "body")
    assert report.title == "Detector audit - StealthRL" and texts(report, "script") == []
    for place in ("detector", "domain", "_method", "human", "The dog", "ai-0"):
        assert f"{place} {ATTACK}" in shown


def test_it_starts_with_the_verdict_and_shows_failures_beside_successes(report):
    (shown,) = texts(report, "body")
    assert shown.split("\n")[1].startswith("detector <script>") and shown.split("\n")[2].startswith("Threshold: ")
    for part in (
        "By domain",
        "By length",
        "most wrongly accused",
        "passes the strict",
        "the judge refuses it",
        "Still caught",
    ):
        assert part in shown
    assert ({text.strip() for text in texts(report, "del")}, {text.strip() for text in texts(report, "ins")}) == (
        {"cat"},
        {"dog"},
    )


def test_fourteen_methods_and_five_detectors_fit_a_phone(report, tmp_path):
    def scores(centre, count):
        return [
            {f"a-long-detector-name-{n}": normal(1, centre + n / 9, row)[0] for n in range(5)} for row in range(count)
        ]

    data = [{"label": "human", "domain": f"domain {n % 3}", **row} for n, row in enumerate(scores(0, 200))]
    for method in range(14):
        name = f"python:some.module:attack_{method}" if method else "none"
        data += [{"id": n, "label": "ai", "method": name, **row} for n, row in enumerate(scores(3 - method / 9, 30))]
    evaluate_scores(tmp_path, data, overrides=["evaluation.resamples=100"])
    report.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    )
    report.get((tmp_path / "out/report.html").as_uri())
    report.execute_script("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert report.execute_script("return document.documentElement.scrollWidth") <= 375
    pictures = report.find_elements(By.CSS_SELECTOR, "#pictures img")
    # Their labels are 8 points or more, and stay legible down to this scale.
    assert [each.size["width"] / each.get_property("naturalWidth") > 0.64 for each in pictures] == [True, True]
