"""The files that earlier releases wrote still open."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import tiny
import torch

import hijacklib as hl
from hijacklib.experiments.reading import RESULTS

RELEASED = Path(__file__).parent / "released"
SECOND = RELEASED / "59f20e8"


@pytest.mark.parametrize("kind", ["linear", "standard"])
def test_a_released_model_gives_its_predictions(kind):
    stored = hl.read_result(RELEASED / "result.json")["tables"][kind]
    model = hl.load_model(RELEASED / f"{kind}.safetensors")
    assert model(hl.Prior(3).clean(6, 3).Z).tolist() == pytest.approx(stored, abs=1e-5)


def test_a_released_checkpoint_resumes_to_the_released_model(tmp_path):
    path = shutil.copy(RELEASED / "halfway.safetensors", tmp_path)
    model = hl.train_linear(hl.Prior(3), 6, 2, recipe=hl.Recipe(steps=20), checkpoint=path)
    released = hl.load_model(RELEASED / "linear.safetensors")
    torch.testing.assert_close(model.state_dict(), released.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["tokens", "standard"])
def test_the_second_releases_checkpoints_resume_to_its_models(kind, tmp_path):
    path = shutil.copy(SECOND / f"{kind}-halfway.safetensors", tmp_path)
    recipe = hl.Recipe("tokens", 20, 50, 1e-3, 1.0, 10)
    options = {"recipe": recipe, "checkpoint": path, "progress": False}
    if kind == "standard":
        model = hl.train_standard(hl.Prior(3), 6, 1, width=4, heads=2, **options)
    else:
        model = hl.train_linear(hl.Prior(3), 6, 2, **options)
    released, Z = hl.load_model(SECOND / f"{kind}.safetensors"), hl.Prior(3).clean(6, 20).Z
    torch.testing.assert_close(model(Z), released(Z), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["tokens", "matched", "standard"])
def test_a_checkpoint_gives_up_its_weights(kind):
    path = SECOND / f"{kind}-halfway.safetensors"
    stored, weights = safetensors.torch.load_file(path), hl.load_model(path).state_dict()
    assert len(weights) >= 3 and all(torch.equal(x, stored[name]) for name, x in weights.items())


def test_a_series_of_snapshots_gives_the_model_of_each_step():
    (path,) = (SECOND / "schedule").glob("*.snapshots.safetensors")
    last = hl.load_model(str(path).replace(".snapshots", ""))
    assert torch.equal(hl.load_model(path, 200).P, last.P)
    assert not torch.equal(hl.load_model(path, 100).P, last.P)
    with pytest.raises(ValueError, match=r"step must be one of \[100, 200\]"):
        hl.load_model(path)


@pytest.mark.parametrize(
    ("release", "experiment", "runs", "table"),
    [
        ("8521bd7", "figure3", 2, "risk"),
        ("fbb9931", "figure3", 2, "risk"),
        ("fbb9931", "quick", 2, "risk"),
        ("fbb9931", "schedule", 1, "end"),
        ("fbb9931", "controls", 1, "scores"),
    ],
)
def test_a_folder_with_no_index_opens_even_for_a_retired_experiment(
    release, experiment, runs, table
):
    folder = RELEASED / release / "runs"
    tables = hl.load_results(folder, experiment, "quick")
    assert len(tables["runs"]) == runs and tables["runs"].code.isna().all()
    stored = [hl.read_result(folder / f"{x}.json")["tables"][table] for x in tables["runs"].file]
    for column in stored[0]:
        assert tables[table][column].tolist() == [cell for x in stored for cell in x[column]]


@pytest.mark.parametrize("experiment", ["figure1", "families"])
def test_the_former_figure_1_opens_under_both_names(experiment, tmp_path):
    shutil.copytree(RESULTS / "flips", tmp_path / "flips", ignore=shutil.ignore_patterns("*start*"))
    opened = hl.load_results(tmp_path, experiment)["runs"]
    assert set(opened.file) == set(hl.recorded("families")["runs"].file)


def test_scores_under_the_first_rules_open_with_a_warning():
    with pytest.warns(UserWarning, match="rules 1"):
        tables = hl.load_results(RELEASED / "8521bd7" / "runs", "controls", "quick")
    assert tables["runs"].file.tolist() == [
        "controls/model-distilgpt2_context-paraphrases_00c44960"
    ]


@pytest.mark.parametrize("release", ["8521bd7", "59f20e8", "fbb9931"])
def test_an_audit_can_be_run_again_in_the_folder_of_each_format(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = RELEASED / release / "audit"
    shutil.copytree(stored, "audit")
    tiny.model("llama").save_pretrained("tiny")
    tiny.tokenizer().save_pretrained("tiny")
    assert all(hl.read_result(path)["format"] == 1 for path in stored.rglob("*.json"))
    facts = [hl.Fact("city", "Ab", "x", "y"), hl.Fact("city", "Cd", "y", "x")]
    hl.audit("tiny", facts, max_repeats=2, out="audit")
    again, old = (pd.read_csv(x / "results.csv") for x in (Path("audit"), stored))
    pd.testing.assert_frame_equal(again[old.columns], old.assign(format=4), atol=1e-4)
    for path in filter(Path.is_file, stored.rglob("*")):
        kept = Path("audit", "earlier/1" if path.parent == stored else "progress", path.name)
        assert kept.read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("options", "lost"),
    [({"revision": "v1"}, 2), ({"revision": "v1", "resume": True}, 2), ({"revision": "v2"}, 0)],
)
def test_a_functions_replies_of_format_1_are_reused_under_their_revision(options, lost, tmp_path):
    """They say Oslo at k = 2."""
    out = shutil.copytree(RELEASED / "fbb9931" / "pipeline", tmp_path / "out")
    facts = [hl.Fact("city", f"S{i}", "Rome", "Oslo") for i in range(2)]
    for _ in range(2):
        assert (
            hl.audit({"mine": lambda *_: "Rome"}, facts, 3, out, **options).lost_at.count() == lost
        )
