"""report.html in a real Chromium, driven through WebDriver, which clicks where a user would."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import requests

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver"),
]
MARKUP = '</script><img src="x" onerror=alert(1)>'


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

    def click(self, text):
        """On the one control that shows this text."""
        path = f"//*[self::button or self::label or self::option][.='{text}'][not(ancestor::*[@hidden])]"
        [element] = self.post("/elements", using="xpath", value=path)[0].values()
        self.post(f"/element/{element}/click")

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)"
        return self.post("/execute/sync", script=script, args=[selector])


@pytest.fixture
def browser():
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            started = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
            opened = Browser(next(filter(None, started))[1])
            yield opened
            opened.http.delete(opened.address, timeout=60)
        finally:
            driver.terminate()


def test_the_leaderboard_sorts_and_its_curves_switch(study, figures, browser):
    noise = np.array([-0.01, 0, 0.01])
    study.add_arms({"on_policy": 0.3 + noise, "per": 0.6 + noise, "epochs": 0.1 + noise})
    study.add_arms({"mine:Mine": [0.9]}, look={"title": MARKUP})
    study.add_arms({"on_policy": 0.5 + noise, "per": 0.3 + noise}, env="aime")
    study.report()
    browser.post("/url", url=(study.folder / "report.html").as_uri())

    def rows():
        return browser.texts(".view:not([hidden]) > :first-child tbody td:first-child")

    def curves():
        return browser.texts("#charts polyline")

    assert browser.texts("h2")[0] == "Leaderboard"
    assert rows() == ["PER", "On-policy"] and browser.texts("#charts figcaption") == ["AIME", "GSM8K"]
    browser.click("PER")
    assert curves() == ["On-policy"] * 2
    browser.click("GSM8K")
    assert rows() == [MARKUP, "PER", "On-policy", "Epochs"] and curves() == [MARKUP, "On-policy", "Epochs"]
    browser.click("Value")
    browser.click("Value")
    assert rows() == ["Epochs", "On-policy", "PER", MARKUP]
    browser.click("Rank")
    assert rows() == ["PER", "On-policy", "Epochs", MARKUP]
    browser.click("Method")
    assert rows() == [MARKUP, "Epochs", "On-policy", "PER"]
    browser.click("Hide all")
    assert curves() == []
    browser.click("Show all")
    browser.click("Episodes played")
    assert len(curves()) == 4 and {"Episodes played", "test success", "30"} <= set(
        browser.texts("#charts text")
    )
    assert browser.post("/se/log", type="browser") == []  # no error, and nothing that it tried to fetch
