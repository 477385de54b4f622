"""report.html in a real Chromium, driven through WebDriver, which clicks where a user would."""

import csv
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import requests
from report.test_page import write_log

from freshper.report import draw

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver"),
]
MARKUP = '=</script><img src="x" onerror=alert(1)>'
NOISE = np.array([-0.01, 0, 0.01])
PHONE = (390, 740)
HOME, RIGHT = "\ue011", "\ue014"  # WebDriver's codes of these keys
PUBLISHED = Path(__file__).parents[2] / "results/published"


class Browser:
    def __init__(self, port):
        self.http, self.address = requests.Session(), f"http://127.0.0.1:{port}/session"
        self.http.trust_env = False  # no proxy
        flags = ["--headless", "--disable-dev-shm-usage", "--window-size=1200,1200"]
        flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []  # as root it cannot start with one
        wanted = {"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}}
        self.address += "/" + self.post("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def post(self, path, **body):
        reply = self.http.post(self.address + path, json=body, timeout=120)
        assert reply.ok, reply.text
        return reply.json()["value"]

    def find(self, selector, using="css selector"):
        [element] = self.post("/elements", using=using, value=selector)[0].values()
        return element

    def click(self, text, within="body"):
        """On the first control that shows this text."""
        control = "*[self::a or self::button or self::label or self::option]"
        element = self.find(f"//{within}//{control}[.='{text}'][not(ancestor::*[@hidden])]", "xpath")
        self.post(f"/element/{element}/click")

    def run(self, script, *arguments):
        return self.post("/execute/sync", script=script, args=arguments)

    def each(self, selector, expression):
        return self.run(
            f"return [...document.querySelectorAll(arguments[0])].map(node => {expression})", selector
        )

    def texts(self, selector):
        return self.each(selector, "node.textContent")

    def devtools(self, command, **parameters):
        return self.post("/goog/cdp/execute", cmd=command, params=parameters)

    def open(self, address, width=1200, height=800):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        self.devtools("Emulation.setDeviceMetricsOverride", **screen)
        self.post("/url", url=address)

    def point(self, kind, selector, across):
        """Move a mouse to, or tap with a finger, the place that is a share of the way across an element."""
        [box] = self.each(selector, "(node.scrollIntoView(), node.getBoundingClientRect())")
        place = {"x": int(box["x"] + across * box["width"]), "y": int(box["y"] + box["height"] / 2)}
        steps = [{"type": "pointerMove"} | place]
        if kind == "touch":
            steps += [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        pointer = {"type": "pointer", "id": kind, "parameters": {"pointerType": kind}, "actions": steps}
        self.post("/actions", actions=[pointer])

    def rows(self, column=1):
        return self.texts(f".view:not([hidden]) > :first-child tbody td:nth-child({column})")

    def curves(self):
        return self.each("#charts polyline", "node.dataset.name")


@pytest.fixture(scope="module")
def chromium():
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            started = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
            opened = Browser(next(filter(None, started))[1])
            yield opened
            opened.http.delete(opened.address, timeout=60)
        finally:
            driver.terminate()


@pytest.fixture
def browser(chromium, figures):
    yield chromium
    assert chromium.post("/se/log", type="browser") == []  # no error, and nothing that it tried to fetch


def drawn(study):
    study.report()
    return (study.folder / "report.html").as_uri()


@pytest.fixture
def page(study, browser):
    study.add_arms({"on_policy": 0.3 + NOISE, "per": 0.6 + NOISE, "epochs": 0.1 + NOISE})
    study.add_arms({"mine:Mine": [0.9]}, look={"title": MARKUP})
    study.add_arms({"on_policy": 0.5 + NOISE, "per": 0.3 + NOISE}, env="aime")
    browser.open(address := drawn(study))
    return address


def test_back_shows_the_table_of_the_setting_in_the_menu(page, browser):
    def shown():
        return browser.each("#view", "node.value") + browser.texts("#charts .title"), len(browser.rows())

    browser.click("GSM8K")
    browser.click("Tables")
    browser.click("AIME")
    assert shown() == (["AIME", "AIME"], 2)
    browser.post("/back")
    assert shown() == (["GSM8K", "GSM8K"], 4)
    browser.post("/url", url="about:blank")
    browser.post("/back")
    assert shown() == (["GSM8K", "GSM8K"], 4)


def test_rank_sorts_by_the_ranks_shown(study, browser):
    nine = np.tile(NOISE, 3)  # with only three seeds, Epochs may be first despite its lower mean
    study.add_arms(
        {"per": 0.8 + nine, "uniform": 0.78 + nine, "epochs": 0.778 + NOISE, "on_policy": 0.3 + NOISE}
    )
    study.add_arms({"fifo": [0.9]})
    browser.open(drawn(study))
    assert browser.rows() == ["FIFO", "PER", "Uniform", "Epochs", "On-policy"]
    browser.click("Rank")
    assert browser.rows() == ["PER", "Epochs", "Uniform", "On-policy", "FIFO"]
    assert browser.rows(4) == ["1–2", "1–3", "2–3", "4", "–"]
    browser.click("Rank")
    assert browser.rows(4) == ["4", "2–3", "1–3", "1–2", "–"]
    browser.click("Value")
    browser.click("Value")
    assert browser.rows() == ["On-policy", "Epochs", "Uniform", "PER", "FIFO"]
    browser.click("Method")
    assert browser.rows() == ["Epochs", "FIFO", "On-policy", "PER", "Uniform"]


def test_mouse_keyboard_and_touch_give_a_curves_values(page, browser):
    browser.click("AIME")
    browser.point("mouse", "#charts figure > svg", 0.95)
    # 4.303 * 0.01 / sqrt(3) = 0.025
    last = [" On-policy: 0.500 (0.475 to 0.525) at 4", " PER: 0.300 (0.275 to 0.325) at 4"]
    assert browser.texts(".values div") == last
    browser.point("mouse", "#leaderboard", 0.5)
    assert browser.texts(".values div") == []
    browser.post(f"/element/{browser.find('#charts figure > svg')}/value", text=HOME + RIGHT)
    assert browser.texts(".values div")[1] == " PER: 0.300 (0.300 to 0.300) at 2"
    browser.open(page + "?setting=AIME", *PHONE)
    browser.point("touch", "#charts figure > svg", 0.15)
    assert browser.texts(".values div")[1] == " PER: 0.200 (0.200 to 0.200) at 0"


def test_an_arm_has_one_line_style_of_its_own(study, browser):
    for env, order in (("aime", 1), ("gsm8k", -1)):
        study.add_arms({"on_policy": [0.3]}, env=env)
        for place, tau in enumerate([1, 3, 10, 30, 100, 300][::order]):
            study.add_arms({"freshper": [0.1 * place]}, tau=tau, env=env)
    browser.open(drawn(study))
    browser.click("Show all")
    seen = set()
    for view in browser.texts("#view option"):
        browser.click(view)
        style = "getComputedStyle(node).stroke + getComputedStyle(node).strokeDasharray"
        seen |= set(zip(browser.curves(), browser.each("#charts polyline", style), strict=True))
    assert len(seen) == len({name for name, _ in seen}) == len({style for _, style in seen}) == 7


def test_a_comparison_is_kept_has_an_address_and_is_saved(page, browser, tmp_path):
    browser.click("GSM8K")
    browser.click("Hide all")
    assert browser.curves() == []
    for control in ("PER", MARKUP, "Episodes played", "AIME"):
        browser.click(control)
    assert browser.curves() == ["PER"]
    browser.click("GSM8K")
    address = browser.run("return location.href")
    browser.open("about:blank")
    browser.open(address)
    assert browser.curves() == [MARKUP, "PER"]

    def saved(ending):
        browser.click(f"Save {ending.upper()}")
        path, deadline = tmp_path / f"saved/curves.{ending}", time.monotonic() + 30
        while not (path.exists() and path.stat().st_size) and time.monotonic() < deadline:
            time.sleep(0.05)
        return path.read_text(encoding="utf-8")

    browser.devtools("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path / "saved"))
    rows = [
        (row["arm"], row["Episodes played"], row["mean"]) for row in csv.DictReader(saved("csv").splitlines())
    ]
    assert rows[2:] == [
        ("'" + MARKUP, "32", "0.9"),
        ("PER", "0", "0.2"),
        ("PER", "16", "0.3"),
        ("PER", "32", "0.6"),
    ]
    picture = ElementTree.fromstring(saved("svg"))
    assert len(picture.findall(".//{http://www.w3.org/2000/svg}polyline[@stroke]")) == 2
    assert {"GSM8K", "Episodes played", "test success", "PER", MARKUP} <= set(picture.itertext())


def test_a_phone_shows_the_answer_first_and_keeps_a_tables_first_column(tmp_path, browser):
    shutil.copytree(PUBLISHED / "leaderboard", tmp_path / "leaderboard")
    draw(tmp_path / "leaderboard", tmp_path / "figures")
    browser.open((tmp_path / "leaderboard/report.html").as_uri(), *PHONE)
    [answer] = browser.texts("#answer")
    assert "FreshPER (0.663), FreshPER auto (0.657), PER (0.633) beat On-policy (0.533)" in answer
    assert "No winner" in answer and "only for the study's own policies" in answer
    assert browser.each("#answer", "node.getBoundingClientRect().bottom")[0] < PHONE[1]
    assert browser.run("return document.documentElement.scrollWidth") == PHONE[0]
    claims = browser.each("#verdicts ~ details[open] > summary > .badge", "node.closest('details').id")
    assert "P1" in claims and not browser.texts("#P3")  # it needs a sweep of τ

    browser.click("the tuned values")
    assert abs(browser.each("#tuning[open]", "node.getBoundingClientRect().top")[0]) < 1
    lefts = "#tuning tr > :first-child", "node.getBoundingClientRect().left"
    before = browser.each(*lefts)
    assert min(browser.each("#tuning .scroll", "(node.scrollLeft = 999, node.scrollLeft)")) > 50
    assert browser.each(*lefts) == pytest.approx(before, abs=1)


def test_episodes_are_browsed_and_filtered(study, episodes, browser):
    write_log(study.add("per", [0.2, 0.3, 0.4]), MARKUP)
    write_log(study.add("uniform", [0.2, 0.3], finished=False), "running")
    episodes(study.add("on_policy", [0.2, 0.3, 0.4], env="aime"), ["Question", "Answer"], pictures=1)
    browser.open(drawn(study))

    def shown():
        return [int(re.search(r"episode (\d+)", text)[1]) for text in browser.texts(".play .muted")]

    assert "1 unfinished run" in browser.texts(".notice")[0]
    assert browser.texts(".play b") == ["Before training", "After On-policy"] * 2
    browser.click("GSM8K", "form")
    assert len(shown()) == 6
    browser.click("Show more")
    assert len(shown()) == 12
    browser.click("Uniform", "form")
    assert all("unfinished run" in text for text in browser.texts(".play .muted"))
    browser.click("PER", "form")
    browser.click("4", "form")
    assert sorted(shown()) == [40, 41, 42, 43]
    browser.click("Failures")
    assert sorted(shown()) == [41, 43]
    browser.click("Cut off")
    assert shown() == [43]
    for control in ("Failures", "Cut off", "Most replayed"):
        browser.click(control)
    assert shown() == [] and browser.texts("output") == ["No episode of this sample matches."]
    browser.click("All", "select[@name='iteration']")
    assert shown() == [21, 10]
    assert browser.texts(".history") == [
        "Replayed 3 times, at these ages in updates: 1, 5 (×2).",
        "Replayed 1 time, at these ages in updates: 7.",
    ]
    assert browser.texts(".play:first-child pre") == [
        f"{part} {MARKUP}" for part in ("Seen", "Said", "Right")
    ]
    assert browser.texts(".remark")[0] == f"Turn 1: reward 0.25, advantage −0.5. Because {MARKUP}"
