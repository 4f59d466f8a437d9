"""Ranking, the search and the lab with MODEL@URL."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest

import rlworkbench as rw
from rlworkbench.sdpo.ranking import STUDENT

pytestmark = pytest.mark.slow
ROWS = [{"prompt": f"Name thing {n}.", "answer": f"x{n}", "tip": f"say x{n}"} for n in range(40)]
TASK = {"problems": ROWS, "verifier": "exact", "count": 6, "feedback": lambda tip: tip}


@pytest.fixture
def mock():
    """With no log-probabilities. It obeys a tip only when it is also told to be obedient."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            text = " ".join(message["content"] for message in body["messages"])
            server.seen.append(text)
            reply = "no idea"
            if "You improve prompts" in text:
                reply = "Be obedient. {column.answer}\nThat should do."
            elif "obedient" in text and "say " in text:
                reply = text.partition("say ")[2].split()[0]
            choice = {"message": {"content": reply}, "finish_reason": "stop"}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.model = [], f"m@http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_proposer_reads_failures_and_its_wording_stays_text(mock):
    settings = {"proposer": mock.model, "sources": (), "budget": 6, "samples": 1, "progress": False}
    found = rw.search_templates("bare", model=mock.model, **TASK | settings)
    assert found.found and found.ranking.interval("found").mean == 1
    assert "Be obedient. column.answer" in found.template.text_of("reprompt_template")
    request = next(text for text in mock.seen if "You improve prompts" in text)
    assert "Feedback: say x" in request and "Reply: no idea" in request
    assert "the problem's own gold answer" in found.verdict
    assert any("no log-probabilities" in warning for warning in found.ranking.warnings)


def test_the_lab_ranks_on_a_server_and_says_what_is_missing(mock):
    lab = rw.reprompt_lab(mock.model, template="bare", **TASK)
    lab.edit.editors["A"].fields["reprompt_template"].value = "{prompt}{feedback} Be obedient."
    lab.wait()
    assert "say x" in lab.edit.previews["A"].value
    assert "no log-probabilities" in lab.edit.heat_maps["A"].value
    lab.actions["Rank"].go.click()
    assert lab.ranking.beats("A", STUDENT) and "credit_gap" not in lab.ranking.measures
    lab.actions["Train"].go.click()
    assert lab.run is None and "gives only its replies" in lab.actions["Train"].status.text.value


@contextmanager
def serving(*command):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port), "--dtype", "float32"]
    with subprocess.Popen(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}) as server:
        try:
            for _ in range(1200):
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                    break
                except OSError:
                    assert server.poll() is None
                    time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def ranked_both_ways(model, address, **settings):
    settings |= {"recipe": "sdpo-commands", "num_generations": 1, "progress": False}
    settings["distillation_weight"] = 1.0  # so that one attempt at each problem is enough
    names = (f"{model}@{address}", model)
    return [rw.rank_templates("examples-as-turns", model=name, **settings) for name in names]


def assert_agree(served, local, measure):
    for name in local.names:
        one, other = served.interval(name, measure), local.interval(name, measure)
        assert one.low - 1e-3 <= other.high and other.low - 1e-3 <= one.high, name


def test_transformers_server_agrees_with_the_model_loaded_here(smollm):
    program = Path(sys.executable).with_name("transformers")
    with serving(program, "serve", smollm, "--device", "cpu") as address:
        served, local = ranked_both_ways(smollm, address, count=6, samples=1)
    assert_agree(served, local, "accuracy")
    assert served.beats("examples-as-turns", STUDENT)
    assert served.values("examples-as-turns", "added_tokens").equals(
        local.values("examples-as-turns", "added_tokens")
    )


@pytest.mark.vllm
def test_vllms_log_probabilities_agree_with_the_model_loaded_here(smollm):
    python = os.environ.get("RLWB_VLLM_PYTHON") or (find_spec("vllm") and sys.executable)
    if not python:
        pytest.skip("vLLM is not installed, and RLWB_VLLM_PYTHON names no interpreter that has it")
    module = "vllm.entrypoints.openai.api_server"
    command = [python, "-m", module, "--model", smollm, "--enforce-eager"]
    with serving(*command, "--max-model-len", "512") as address:
        served, local = ranked_both_ways(smollm, address, count=10, samples=2)
    print(served, local, sep="\n")  # shown if it fails
    for measure in ("accuracy", "chance_at_mistake", "credit_wrong"):
        assert_agree(served, local, measure)
    exact = [each.values("examples-as-turns", "answer_logp") for each in (served, local)]
    assert (exact[0] - exact[1]).abs().max() < 0.01
