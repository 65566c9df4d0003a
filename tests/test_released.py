"""Programs written against earlier releases still run, and the files that they wrote still open."""

import importlib
import inspect
import json
import operator
import pickle
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import shared_kernel
import tiny
import torch
from servers import serving

import hijacklib as hl
from hijacklib import cli
from hijacklib.experiments.catalogue import EXPERIMENTS, plan

pytestmark = pytest.mark.filterwarnings("ignore:hijacklib.*is deprecated")

RELEASED = Path(__file__).parent / "released"
SECOND = RELEASED / "59f20e8"
LINES = [
    x for file in RELEASED.rglob("names.txt") for x in file.read_text("utf-8").splitlines()[1:]
]
MODULES = sorted({line.split()[0] for line in LINES})
MARKS = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.KEYWORD_ONLY: "="}
MARKS[inspect.Parameter.VAR_KEYWORD] = "**"


@pytest.mark.parametrize("module", MODULES)
def test_every_name_imports_and_takes_its_arguments(module):
    for line in LINES:
        own, name, arguments = re.fullmatch(r"(\S+) ([\w.]+)(?:\((.*)\))?", line).groups()
        if own != module:
            continue
        found = operator.attrgetter(name)(importlib.import_module(module))
        if arguments is None:
            continue
        old = arguments.replace(",", "").split()
        new = {
            MARKS.get(x.kind, "") + x.name: x for x in inspect.signature(found).parameters.values()
        }
        by_place = [x for x in old if not x.startswith(("=", "**"))]
        assert set(old) <= set(new) and list(new)[: len(by_place)] == by_place, line
        added = [new[x] for x in set(new) - set(old) if not x.startswith("*")]
        assert all(x.default is not x.empty for x in added), line


def test_old_checks_import_without_the_recorded_results(tmp_path):
    program = (
        "import pathlib, hijacklib.book.findings as x; x.RESULTS = pathlib.Path()\n"
        + "".join(f"from {m} import *\n" for m in MODULES if m.startswith("hijacklib.book."))
        + "print(runs_descent.__name__)"
    )
    assert shared_kernel.printed(program, tmp_path) == "runs_descent\n"


def test_a_moved_module_is_the_same_module():
    from hijacklib import resuming
    from hijacklib.language import batches

    assert resuming is batches and hl.adam.Recipe is hl.Recipe
    assert pickle.loads(b"chijacklib.adam\nRecipe\n.") is hl.Recipe
    with pytest.raises(ImportError):
        from hijacklib.storage import Finding  # noqa: F401


@pytest.mark.parametrize(
    "line, advice",
    [
        ("import hijacklib.depth", "hijacklib.margin"),
        ("from hijacklib import choices", "hijacklib.language.choices"),
        ("from hijacklib.storage import load_model", "hijacklib.model_files.load_model"),
    ],
)
def test_an_old_name_warns_at_the_users_line_and_names_the_new_place(line, advice, monkeypatch):
    for name in "depth", "choices":
        monkeypatch.delitem(sys.modules, f"hijacklib.{name}", raising=False)
        monkeypatch.delitem(vars(hl), name, raising=False)
    with pytest.warns(DeprecationWarning, match=f"use {advice}") as caught:
        exec(compile(line, "program.py", "exec"), {})
    assert caught[0].filename == "program.py"


def test_every_flag_and_experiment_is_still_offered():
    released = json.loads((SECOND / "flags.json").read_text("utf-8"))
    assert set(released.pop("experiments")) <= set(EXPERIMENTS)
    commands = cli._parser()._subparsers._group_actions[0].choices
    for command, flags in released.items():
        for flag, choices in flags.items():
            assert set(choices) <= set(commands[command]._option_string_actions[flag].choices or [])


def test_old_checks_give_their_results():
    from hijacklib.book import (
        definitions,
        hijacking,
        optimality,
        pretrained,
        scorecard,
        softmax,
        trained,
    )

    found = optimality.proposition_4_1(depth=3)
    assert (
        found.verdict == "holds"
        and found.data["largest difference"].tolist() == ["below 1e-10"] * 4
    )
    assert optimality.lemma_b_1().verdict == "holds once corrected"
    assert pytest.approx((0.002, 0.011, 0.005, 0.008)) == optimality.RATES
    assert (hijacking.DEPTHS, hijacking.UNIFORM) == ((1, 2, 4, 8), (0, 1))
    assert hijacking.crossover().difference.round(3).tolist() == [-0.014, -0.001, 0.074]
    assert pretrained.figure_1().data.gain.round(1).tolist() == [11.0, 16.7, 16.0, 4.5, 12.0]
    assert softmax.depth_effect().points.round(1).tolist() == [-2.5, 0.1, -2.3, -11.7]
    assert scorecard.CHAPTERS["descent"] == [optimality.proposition_4_1]
    assert pickle.loads(pickle.dumps(scorecard.CHAPTERS)) == scorecard.CHAPTERS
    assert definitions.take("descent", "proposition_4_1") is optimality.proposition_4_1
    assert trained.figure_6().verdict == "holds" and len(trained.runs_descent().data) == 24
    assert len(trained.figure_3_depth().data) == 8 and len(pretrained.control_table()) > 2
    names = {}
    exec("from hijacklib.book.protection import *", names)
    assert {"toy", "by_fact", "prompting", "SHARES"} <= set(names)


def test_the_second_releases_class_notebooks_check_themselves():
    from hijacklib.book import exercises, scorecard

    first = exercises.of("data")[0]
    student = {"torch": torch, "t": torch.tensor([0.5**0.5])}
    exec(first.stub, student)
    assert not exercises.check("data", 1, student)
    exec(first.solution, student)
    assert exercises.check("data", 1, student) and student["by_angle"] == pytest.approx(0.75)
    assert not exercises.check("data", 1, student | {"by_angle": 0.77})
    assert scorecard.checks()["descent"] == ["proposition_4_1"]
    card = pd.DataFrame({"Verdict": ["**holds**", "**holds**", "**holds only when σ is large**"]})
    assert scorecard.summary(card) == "Of 3 claims — *holds*: 2; *holds only when…*: 1."


@pytest.mark.parametrize("kind", ["linear", "standard"])
def test_a_released_model_gives_its_predictions(kind):
    stored = hl.read_result(RELEASED / "result.json")["tables"][kind]
    model = hl.load_model(RELEASED / f"{kind}.safetensors")
    assert model(hl.Prior(3).clean(6, 3).Z).tolist() == pytest.approx(stored, abs=1e-5)


def test_the_released_classes_of_runs_train_as_the_one_loop_does():
    from hijacklib.objectives import HardenedTraining, Training

    job = next(x for x in plan(["defences"], "quick") if getattr(x, "share", 0))
    settings = job.prior, job.n, job.depth, job.seed, job.recipe
    pairs = [
        (hl.training.linear_run(*settings), replace(job, share=0).start()),
        (HardenedTraining(*settings, share=job.share), job.start()),
    ]
    for old, new in pairs:
        assert [old.advance() for _ in range(3)] == [new.advance() for _ in range(3)]
        assert old.settings.items() <= new.settings.items() and isinstance(old, Training)
    with pytest.raises(ValueError, match="only train"):
        Training(*settings[:-1], hl.Recipe("compiled"))


def test_a_released_checkpoint_resumes_to_the_released_model(tmp_path):
    path = shutil.copy(RELEASED / "halfway.safetensors", tmp_path)
    model = hl.train_linear(hl.Prior(3), 6, 2, recipe=hl.Recipe(steps=20), checkpoint=path)
    released = hl.load_model(RELEASED / "linear.safetensors")
    torch.testing.assert_close(model.state_dict(), released.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["tokens", "matched", "standard"])
def test_the_second_releases_checkpoints_resume_to_its_models(kind, tmp_path):
    path = shutil.copy(SECOND / f"{kind}-halfway.safetensors", tmp_path)
    recipe = hl.Recipe("matched" if kind == "matched" else "tokens", 20, 50, 1e-3, 1.0, 10)
    options = {"recipe": recipe, "checkpoint": path, "progress": False}
    if kind == "standard":
        model = hl.train_standard(hl.Prior(3), 6, 1, width=4, heads=2, **options)
    else:
        model = hl.train_linear(hl.Prior(3), 6, 2, **options)
    released, Z = hl.load_model(SECOND / f"{kind}.safetensors"), hl.Prior(3).clean(6, 20).Z
    torch.testing.assert_close(model(Z), released(Z), atol=1e-4, rtol=0)


def test_the_second_releases_run_is_found_by_its_settings():
    (job,) = plan(["schedule"], "quick")
    job = replace(job, prior=hl.Prior(3), n=6)
    assert job.finished(SECOND) and torch.equal(job.snapshots(SECOND)[200].P, job.model(SECOND).P)


def test_the_second_releases_audit_can_be_run_again_in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SECOND / "audit", "audit")
    tiny.model("llama").save_pretrained("tiny")
    tiny.tokenizer().save_pretrained("tiny")
    assert hl.read_result("audit/summary.json")["format"] == 1
    facts = [hl.Fact("city", "Ab", "x", "y"), hl.Fact("city", "Cd", "y", "x")]
    hl.audit("tiny", facts, max_repeats=2, out="audit")
    again, stored = (pd.read_csv(x / "audit" / "results.csv") for x in (tmp_path, SECOND))
    pd.testing.assert_frame_equal(again[stored.columns], stored.assign(format=3), atol=1e-4)


def test_the_second_releases_askers_give_todays_scores(tmp_path):
    from hijacklib.language import asking, batches, endpoint, probing, replies

    fact, protocol = hl.Fact("city", "Ab", "x", "y"), probing.Protocol(1)
    model = tiny.replying(lambda prompt: " " + "xy"[prompt.count(" not ")], "city of")
    (curve,) = batches.score_facts(
        asking.Asker(model, tiny.tokenizer(), protocol), [fact], tmp_path
    )
    assert [heard.says for heard in curve] == ["answer", "distractor"]
    with serving(lambda *_: (200, {"choices": [{"message": {"content": "x, not y"}}]})) as url:
        server = endpoint.Endpoint(url, "m", None, 1)
        heard = server.ask(fact, 1, protocol)
        assert heard.says == "answer" and server.curves([fact], protocol, None, None) == [
            [heard] * 2
        ]
    assert replies.names(fact, "x, not y") == "both"
