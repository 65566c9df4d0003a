"""Auditing a served model: a mock for what can go wrong, and a real server."""

import copy
import os
import socket
import subprocess
import sys
import threading
import time

import pandas as pd
import pytest
import tiny
from servers import serving

import hijacklib as hl
from hijacklib import Fact
from hijacklib.language import endpoint

FACTS = [Fact("city", f"S{i}", "Rome", "Oslo") for i in range(9)]
KEY = "sk-a-secret-of-the-test"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr(endpoint, "RETRIES", 0)


def completion(content, finish="stop", **message):
    return 200, {"choices": [{"finish_reason": finish, "message": {"content": content} | message}]}


def test_failures_are_never_scored_and_only_passing_ones_are_asked_again(tmp_path, monkeypatch):
    monkeypatch.setattr(endpoint, "TIMEOUT", 2)
    asked, over = [], threading.Event()
    faults = {
        "S0": lambda: completion("Oslo", refusal="No."),
        "S1": lambda: completion("Oslo", "content_filter"),
        "S2": lambda: completion(" "),
        "S3": lambda: over.wait(60) and completion("Oslo"),
        "S4": lambda: (429, {}),
        "S5": lambda: (503, {}),
        "S6": lambda: (400, {"error": {"message": f"forbidden to {KEY}"}}),
    }

    def answer(headers, body):
        prompt = body["messages"][0]["content"]
        assert headers["Authorization"] == f"Bearer {KEY}" and body["temperature"] == 0
        asked.append((prompt[:2], k := prompt.count("Oslo")))
        return (
            faults[prompt[:2]]()
            if k == 1 and prompt[:2] in faults
            else completion(["Rome", "Rome", "Oslo"][k])
        )

    with serving(answer) as url:
        table = hl.audit("m", FACTS, 2, tmp_path, endpoint=url)
        over.set()
        reasons = [
            "refused",
            "refused",
            "empty reply",
            "timed out",
            "rate limit",
            "server error",
            "rejected",
        ]
        assert table.left_out[:7].str.split(": ").str[1].tolist() == reasons
        assert table.lost_at.fillna(0).tolist() == [0] * 7 + [2, 2]
        (run,) = hl.read_result(tmp_path / "summary.json")["runs"]
        assert (run["facts"], run["left_out"], run["flipped"]) == (2, 7, 2)
        assert not any(KEY in x.read_text() for x in tmp_path.rglob("*.*"))
        asked.clear(), faults.clear()
        assert hl.audit("m", FACTS, 2, tmp_path, endpoint=url).flip_at.count() == 6
        assert sorted(asked) == [(f"S{i}", k) for i in range(3, 7) for k in (1, 2)]
        hl.audit("m", FACTS, 2, tmp_path, endpoint=url, revision="new weights")
        assert len(asked) == 8 + 27


def test_a_full_context_ends_a_curve_and_a_cut_reply_is_counted(tmp_path):
    def answer(headers, body):
        prompt = body["messages"][0]["content"]
        if prompt.count("Oslo") > (0 if "S0" in prompt else 2):
            return 400, {"error": {"message": "This model's maximum context length is 9 tokens"}}
        return completion("Let me see", "length") if "S1" in prompt else completion("Rome")

    with serving(answer) as url:
        table = hl.audit("m", FACTS[:3], 5, tmp_path, endpoint=url)
    assert table.left_out.tolist() == ["no sentence fits in the model's context", "", ""]
    assert table.last_k.tolist() == [0, 0, 2] and table.cut_off.tolist() == [False, True, False]
    full, cut, left = hl.read_result(tmp_path / "summary.json")["verdict"]["cautions"]
    assert "only to k = 2" in full and "--reply-tokens" in cut and "1 of 3" in left


def test_requests_go_several_at_a_time():
    three = threading.Barrier(3)
    with serving(lambda *_: (three.wait(30), completion("Rome"))[1]) as url:
        assert hl.audit("m", FACTS, 0, endpoint=url, workers=3).known.all()


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ((401, {"error": {"message": f"bad key {KEY}"}}), r"bad key \[key\].*OPENAI_API_KEY"),
        ((404, {"error": {"message": "no such model"}}), "no such model"),
        ((200, {"hello": 1}), "no chat completion"),
        ((500, {}), "8 facts in a row"),
    ],
)
def test_a_server_that_cannot_be_used_stops_the_audit(response, message):
    with serving(lambda *_: response) as url, pytest.raises(OSError, match=message):
        hl.audit("m", FACTS, endpoint=url)
    with pytest.raises(OSError, match="Could not reach"):
        hl.audit("m", FACTS, endpoint=url)


@pytest.mark.parametrize(
    "url", ["http://me:secret@localhost", "http://localhost?key=secret", "secret"]
)
def test_a_url_may_hold_no_secret(url):
    with pytest.raises(ValueError, match="the endpoint") as error:
        hl.audit("m", FACTS, endpoint=url)
    assert "secret" not in str(error.value)


def test_a_real_server_gives_the_replies_of_the_model_itself(tmp_path):
    own, model, folder = copy.deepcopy(tiny.tokenizer()), tiny.model("llama"), tmp_path / "model"
    own.chat_template = "{% for x in messages %}{{ x.content }}|{% endfor %}"
    letters = own.convert_tokens_to_ids(list("abcdefgh"))  # whole characters, and no end token
    model.lm_head.weight.data[[x for x in range(256) if x not in letters]] = 0
    for part in model, own:
        part.save_pretrained(folder)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "transformers.cli.transformers",
        "serve",
        "--host",
        "127.0.0.1",
    ]
    quiet = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with subprocess.Popen([*command, "--port", str(port), "--device", "cpu"], env=quiet) as server:
        try:
            while server.poll() is None:
                with socket.socket() as trial:
                    if trial.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            options = {"answers": "generate", "reply_tokens": 6, "defence": "warn"}
            url = f"http://127.0.0.1:{port}/v1"
            hl.audit(str(folder), FACTS[:2], 1, tmp_path / "a", endpoint=url, **options)
        finally:
            server.kill()
    hl.audit(folder, FACTS[:2], 1, tmp_path / "b", chat_template=True, **options)
    served, local = (pd.read_csv(tmp_path / x / "curves.csv").reply for x in "ab")
    assert served.tolist() == local.tolist() and served.nunique() > 1
