import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from freshper.envs.search import Search
from freshper.errors import UserError


class Retrieve(BaseHTTPRequestHandler):
    """Echoes each query as its documents, after first acting out the server's `faults`."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "hang":
            self.server.finished.wait()
            return
        result = [
            [{"document": {"id": n, "contents": f"{query} {n}"}, "score": 1.0} for n in range(body["topk"])]
            for query in body["queries"]
        ]
        reply = fault if isinstance(fault, bytes) else json.dumps({"result": result}).encode()
        self.send_response(404 if self.path != "/retrieve" else fault if isinstance(fault, int) else 200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply[:5] if fault == "cut" else reply)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def direct_and_brisk(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("freshper.retrieval.server.FIRST_PAUSE_SECONDS", 0)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Retrieve) as server:
        server.requests, server.faults, server.finished = [], [], threading.Event()
        server.rules = {"kind": "server", "url": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.finished.set()
        server.shutdown()


def test_a_turn_is_one_request_without_repeats(search, server):
    envs = [search(retriever=server.rules, corpus=None, top_k=2) for _ in range(4)]
    for env in envs:
        env.reset()
    replies = ["<search>a</search>", "<answer>x</answer>", "<search>b</search>", "<search>a</search>"]
    texts = [step.observation.text for step in Search.step_all(envs, replies)]
    assert server.requests == [{"queries": ["a", "b"], "topk": 2, "return_scores": True}]
    a, b = "<information>a 0\na 1</information>", "<information>b 0\nb 1</information>"
    assert texts == [a, "", b, a]


def test_passing_faults_are_retried(search, server, lookup):
    server.faults += [503, "hang", "cut"]
    assert lookup(search(retriever=server.rules | {"timeout": 1}, top_k=1), "a") == "a 0"
    assert len(server.requests) == 4


def test_a_run_outlasts_an_outage_until_its_patience_ends(search, server, lookup):
    server.faults += [503] * 20
    assert lookup(search(retriever=server.rules, top_k=1), "a") == "a 0"
    server.faults += [503] * 20
    with pytest.raises(UserError, match="no answer from the retriever"):
        lookup(search(retriever=server.rules | {"patience": 0}), "a")


@pytest.mark.parametrize(
    ("faults", "requests", "message"),
    [
        ([500] * 9, 4, "500 Server Error"),
        ([404], 1, "check the address"),
        ([b"<html>"], 1, "Search-R1 server"),
        ([b'{"result": []}'], 1, "one list of documents for each query"),
        (
            [b'{"result": [[{"document": {"id": 1, "contents": null}}]]}'],
            1,
            "contents of passage '1' is None",
        ),
    ],
)
def test_lasting_faults_are_explained(search, server, faults, requests, message):
    server.faults += faults
    with pytest.raises(UserError, match=message):
        search(retriever=server.rules).prepare()
    assert len(server.requests) == requests


def test_a_dead_retriever_is_found_before_training(search):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/retrieve"
        with pytest.raises(UserError, match=f"{url}.*Start the server"):
            search(retriever={"kind": "server", "url": url, "timeout": 1}).prepare()
