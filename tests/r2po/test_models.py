"""Servers and local models. Every server here is started by its test, on loopback."""

import gzip
import json
import os
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch

import rlworkbench as rw
from rlworkbench import UserError
from rlworkbench.r2po import local_model, readers
from rlworkbench.r2po.clients import find_client
from rlworkbench.r2po.folder import iteration_file
from rlworkbench.r2po.prompts import Request, ask
from rlworkbench.r2po.search import replay_search
from rlworkbench.r2po.settings import SearchSettings

KEY, VALID = "sk-made-up-for-this-test", f"PARAMS: {[1] * 9}"
SMALL = {"iterations": 1, "warmup": 2, "episodes": 3, "steps_shown": 2, "progress": False}


def chat(content, finish="stop", **more):
    message = {"role": "assistant", "content": content, **more}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish}]}


@pytest.fixture
def mock(monkeypatch):
    """Gives its `replies` in turn, and the last for ever. None never answers."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.seen.append((self.path, self.headers["Authorization"], json.loads(body or "0")))
            server.headers = str(self.headers)
            reply = server.replies[min(len(server.seen), len(server.replies)) - 1]
            if reply is None:
                return over.wait()
            page = isinstance(reply[1], str)
            self.send_response(reply[0])
            self.send_header("Content-Type", "text/html" if page else "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write((reply[1] if page else json.dumps(reply[1])).encode())

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        over.set()
        server.shutdown()


def everything_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return b"".join(
        gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes() for f in files
    )


@pytest.mark.parametrize("is_its_host", [False, True])
def test_a_key_goes_only_to_the_host_that_it_is_for(mock, monkeypatch, is_its_host):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{mock.url}/v1" if is_its_host else "")
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "of-mine")
    mock.replies = [chat(VALID)]
    rw.search_policy("Maze", "ProPS", f"m@{mock.url}", **SMALL)
    assert (KEY in mock.headers, "of-mine" in mock.headers) == (is_its_host, is_its_host)


def test_a_parameter_that_a_server_refuses_can_be_left_out(mock):
    mock.replies = [chat(VALID)]
    left_out = {"max_tokens": None, "temperature": None, "send_seed": False}
    rw.search_policy("Maze", "ProPS", f"m@{mock.url}", **SMALL | left_out)
    assert mock.seen[0][2].keys() == {"model", "messages"}


def refusal(parameter, code):
    return 400, {"error": {"message": "Unsupported.", "param": parameter, "code": code}}


def test_a_hosted_reasoning_model_works_with_no_setting(mock, caplog):
    mock.replies = [
        refusal("max_tokens", "unsupported_parameter"),
        refusal("temperature", "unsupported_value"),
        chat(VALID),
    ]
    run = rw.search_policy("Maze", "ProPS", f"m@{mock.url}", **SMALL)
    first, _, *accepted = (body for _, _, body in mock.seen)
    assert (first["temperature"], first["max_tokens"]) == (0, 4096)
    assert len(accepted) == run.summary()["attempts"] == 2
    for body in accepted:
        assert body.keys() == {"model", "messages", "seed", "max_completion_tokens"}
        assert body["max_completion_tokens"] == 4096
    assert "m refuses temperature=0.0" in caplog.text


@pytest.mark.parametrize(
    ("reply", "tries"),
    [(refusal("max_tokens", "invalid_value"), 1), (refusal("max_tokens", "unsupported_value"), 2)],
)
def test_any_other_refusal_stops_the_search(mock, reply, tries):
    mock.replies = [reply]
    with pytest.raises(UserError, match="lower max_tokens"):
        rw.search_policy("Maze", "ProPS", f"m@{mock.url}", **SMALL)
    assert len(mock.seen) == tries


def test_a_servers_temperature_is_0_unless_it_is_set_or_stored(mock, tmp_path):
    mock.replies = [chat(VALID)]
    settings = SMALL | {"llm": f"m@{mock.url}", "out": tmp_path / "run"}
    rw.search_policy("Maze", temperature=0.5, **settings)
    rw.search_policy("Maze", resume=True, **settings | {"iterations": 2})
    rw.probe_salience("FrozenLake", f"m@{mock.url}", cases=2, retries=0, progress=False)
    temperatures = [body["temperature"] for _, _, body in mock.seen]
    assert temperatures == [0.5] * 4 + [0] * 18


def test_empty_cut_off_and_reasoning_replies(mock, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
    mock.replies = [
        chat(None, reasoning=VALID),
        chat(VALID, "length"),
        (200, {"choices": []}),
        (503, {}),
        chat(
            [{"type": "text", "text": f"Your key is {KEY}. \ud83d {VALID}"}], reasoning_content="hm"
        ),
    ]
    run = rw.search_policy("Maze", "ProPS", f"gpt-oss:20b@{mock.url}", **SMALL)
    skipped, answered = run.iteration(1)
    problems = [attempt.problem for attempt in skipped.answer.attempts]
    assert problems == ["it was empty", "it was too long, and was cut off", "it was empty"]
    assert (skipped.trial, answered.trial.params) == (None, (1,) * 9)
    assert answered.answer.attempts[0].reply.reasoning == "hm"
    path, key, body = mock.seen[0]
    assert (path, key, body["model"]) == ("/v1/chat/completions", f"Bearer {KEY}", "gpt-oss:20b")
    stored = everything_in(run.folder)
    assert b"Your key is" in stored and KEY.encode() not in stored and b"127.0" not in stored


@pytest.mark.parametrize(
    ("reply", "message", "tries"),
    [
        (None, "Raise timeout", 2),
        ((500, {}), "InternalServerError", 2),
        ((401, {"error": f"bad key {KEY}"}), "Set OPENAI_API_KEY", 1),
        ((400, {"error": "context length"}), "lower max_tokens", 1),
        ((200, "<html>"), "did not answer in JSON", 1),
    ],
)
def test_a_failing_server_stops_the_run_and_loses_nothing(mock, tmp_path, reply, message, tries):
    mock.replies = [chat(VALID), chat(VALID), reply]
    settings = SMALL | {
        "iterations": 2,
        "out": tmp_path / "run",
        "llm": f"m@{mock.url}",
        "retries": 1,
    }
    with pytest.raises(UserError, match=f"{message}.* 1 finished iterations") as error:
        rw.search_policy("Maze", timeout=300 if reply else 2, **settings)
    assert KEY not in str(error.value) and len(mock.seen) == 2 + tries
    mock.replies = [chat(VALID)]
    assert rw.search_policy("Maze", resume=True, **settings).summary()["attempts"] == 4


def test_addresses(mock):
    settings = SearchSettings(environment="Maze")
    mock.replies = [(200, {"data": [{"id": "a"}]}), (200, {"data": [{"id": "a"}, {"id": "b"}]})]
    assert find_client(f"{mock.url}/v1/chat/completions", settings).name == "a"
    with pytest.raises(UserError, match="It offers: a, b"):
        find_client(mock.url, settings)
    for address in (mock.url.replace("//", f"//me:{KEY}@"), f"m@{mock.url}?key={KEY}"):
        with pytest.raises(UserError, match="Leave keys") as error:
            find_client(address, settings)
        assert KEY not in str(error.value)
    assert [path for path, _, _ in mock.seen] == ["/v1/models"] * 2


@pytest.mark.parametrize("reader", [readers.PrefixTree, readers.SeparateCaches])
@torch.no_grad()
def test_growing_sequences_get_the_logits_of_a_plain_pass(policy, reader, monkeypatch):
    monkeypatch.setattr(readers, "CHUNK", 3)
    read, sequences = reader(policy), {0: (5, 6, 7, 8), 1: (5, 6, 9), 2: (5, 6), 3: (5, 6, 9)}
    for more in ((), (10,), (11, 12), ()):
        sequences = {n: ids + tuple(t + n % 2 for t in more) for n, ids in sequences.items()}
        for ids, logits in zip(sequences.values(), read(sequences), strict=True):
            plain = policy.model(torch.tensor([ids])).logits[0, -1]
            assert torch.allclose(logits, plain, atol=1e-4)


OLD, NEW = [0] * 9, [2] * 9


def written_by(monkeypatch, text, reason_tokens):
    """The decoder's reply, when the model means to write `text`, and prefers 2 in any list."""
    settings = SearchSettings(environment="Maze", temperature=0, reason_tokens=reason_tokens)
    model, request = find_client("pocket", settings), Request(settings.get_environment(), 0)
    chat = model.policy.chat
    start = len(chat.encode(rw.Problem(request.prompt, "")))
    meant = (*chat.tokenizer.encode(text), chat.tokenizer.eos_token_id)

    def logits_after(ids):
        logits, written = torch.zeros(len(chat.tokenizer)), ids[start:]
        logits[chat.tokenizer.convert_tokens_to_ids("2")] = 1
        if len(written) < len(meant) and written == meant[: len(written)]:
            logits[meant[len(written)]] = 2
        return logits

    monkeypatch.setattr(
        local_model, "reader_for", lambda _: lambda rows: [*map(logits_after, rows.values())]
    )
    (answer,) = ask(model, [request], retries=0)
    return answer


@pytest.mark.parametrize(
    ("text", "params"),
    [
        (f"The original PARAMS: {OLD} fails, so it needs revising.", NEW),
        (f"PARAMS: {OLD} fails. PARAMS: {[1] * 9}", [1] * 9),
        (f"It is good. **PARAMS: {OLD}**", OLD),
        ("It needs revising. PARAMS:", NEW),
    ],
)
def test_only_a_list_that_ends_a_local_reply_is_its_answer(monkeypatch, text, params):
    answer = written_by(monkeypatch, text, reason_tokens=200)
    assert answer.params == tuple(params)
    assert answer.attempts[0].reply.text.startswith(text.removesuffix(" PARAMS:"))


def test_a_cut_off_local_reply_is_not_forced_into_an_answer(monkeypatch):
    answer = written_by(monkeypatch, f"PARAMS: {OLD} is poor, and I would rather", reason_tokens=40)
    (attempt,) = answer.attempts
    assert answer.params is None and attempt.reply.cut_off and str(OLD) in attempt.reply.text


@pytest.mark.slow
def test_smollm2_completes_iterations_locally(smollm):
    run = rw.search_policy("CartPole", llm=smollm, reason_tokens=0, **SMALL | {"iterations": 2})
    assert [run.summary()[key] for key in ("attempts", "skipped", "episodes")] == [4, 0, 18]
    assert replay_search(run) == []
    settings = SearchSettings(environment="FrozenLake", reason_tokens=0, temperature=2)
    local, requests = (
        find_client(smollm, settings),
        [Request(settings.get_environment(), seed) for seed in range(3)],
    )
    together = [answer.params for answer in ask(local, requests, retries=0)]
    assert len(set(together)) == 3 and ask(local, requests[1:2], 0)[0].params == together[1]


@pytest.mark.slow
def test_a_real_server_is_killed_and_no_iteration_is_lost(smollm, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    program = Path(sys.executable).with_name("transformers")
    command = [program, "serve", smollm, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--device", "cpu", "--dtype", "float32"]
    servers, out = [], tmp_path / "run"

    def serve():
        servers.append(subprocess.Popen(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}))
        for _ in range(600):
            try:
                return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
            except OSError:
                assert servers[-1].poll() is None
                time.sleep(0.5)

    def kill_after_two_iterations():
        while not iteration_file(out, 2).exists() and servers[0].poll() is None:
            time.sleep(0.02)
        servers[0].kill()

    settings = SMALL | {"llm": f"{smollm}@http://127.0.0.1:{port}/v1", "out": out, "iterations": 3}
    settings |= {"max_tokens": 40, "retries": 0}
    try:
        serve()
        threading.Thread(target=kill_after_two_iterations, daemon=True).start()
        with pytest.raises(UserError, match=r"Is it running.* 2 finished iterations"):
            rw.search_policy("MountainCarContinuous", max_steps=20, **settings)
        before = [*rw.load_search(out).iterations()]
        assert len(before) == 3 and before[1][0].answer.attempts[0].reply.text
        servers[0].wait()
        serve()
        resumed = rw.search_policy("MountainCarContinuous", max_steps=20, resume=True, **settings)
        assert [*resumed.iterations()][:3] == before and resumed.summary()["iterations"] == 3
    finally:
        for server in servers:
            server.kill()
            server.wait()
