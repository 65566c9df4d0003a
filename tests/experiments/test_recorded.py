"""The committed results are complete, and today's code still gives them."""

import decimal
import functools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import hijacklib as hl
from hijacklib.book.findings import RESULTS, recorded, recorded_models
from hijacklib.experiments import catalogue, measurements, mechanism_jobs
from hijacklib.experiments.jobs import to_columns
from hijacklib.language.backends import loading
from hijacklib.language.backends.tokens import Encoder
from hijacklib.transformer import exploded_signs

JOBS = catalogue.plan(list(catalogue.EXPERIMENTS), "book")


@pytest.fixture(scope="module", autouse=True)
def gpt2_is_loaded_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "load_language_model", functools.cache(loading.load_language_model))
        yield


def find(**labels):
    return next(job for job in JOBS if labels.items() <= job.labels.items())


def assert_recorded(job, tables, **rows):
    """`tables` are all of the job's, and whole but for the `rows` that were asked for."""
    stored = {name: pd.DataFrame(x) for name, x in job.read(RESULTS)["tables"].items()}
    assert tables.keys() == stored.keys()
    for name, table in stored.items():
        for column in rows.keys() & set(table):
            table = table[table[column].isin(rows[column])]
        assert len(table)
        fresh, table = tables[name].reset_index(drop=True), table.reset_index(drop=True)
        fresh = fresh.where(fresh.notna(), np.nan)  # a column of None alone has no number type
        table = table.where(table.notna(), np.nan)
        pd.testing.assert_frame_equal(fresh, table, check_dtype=False, rtol=1e-3, atol=1e-6)


def test_results_are_whole_with_no_strays_and_small():
    assert [job.name for job in JOBS if not job.finished(RESULTS)] == []
    files = [x for x in RESULTS.glob("*/*") if x.parent.name != "index"]
    assert {f"{x.parent.name}/{x.stem}" for x in files} == {job.name for job in JOBS}
    assert sum(path.stat().st_size for path in files) < 40e6


def test_each_index_lists_its_experiments_runs():
    indexes = {x.stem: hl.read_result(x)["runs"] for x in (RESULTS / "index").iterdir()}
    assert indexes == {
        f"{name}_book_cpu": {job.name: job.labels for job in catalogue.plan([name], "book")}
        for name in catalogue.EXPERIMENTS
    }


@pytest.mark.parametrize(
    "labels",
    [
        {"variance": 0.01, "n": 40, "depth": 8, "seed": 1},
        {"width": 64, "depth": 1, "seed": 0},
        {"share": 0.1},
    ],
)
def test_a_committed_model_gives_its_recorded_tables(labels):
    original = find(**labels)
    job = replace(original, evaluation=replace(original.evaluation, sigmas=(0.1,)))
    assert_recorded(original, job.measure(original.model(RESULTS)), sigma=[0.1])


def test_a_truncated_table_is_noticed():
    job = find(variance=0.01, n=40, depth=8, seed=1)
    tables = {name: pd.DataFrame(x) for name, x in job.read(RESULTS)["tables"].items()}
    assert_recorded(job, tables)
    with pytest.raises(AssertionError, match="shape"):
        assert_recorded(job, tables | {"hijack": tables["hijack"][:-1]})


def test_the_defences_of_descent_are_current():
    original = next(job for job in JOBS if job.kind == "defended")
    job = replace(original, evaluation=replace(original.evaluation, sigmas=(0.8,)))
    assert_recorded(original, job.compute(RESULTS), sigma=[0.8])


def test_a_run_of_the_plan_is_current():
    """Its weights give its tables, and training again gives its first measurements."""
    job = find(n=10, depth=2, seed=0, batches="shared")
    stored = job.read(RESULTS)["tables"]
    run = job.start()
    for _ in range(100):
        run.advance()
    along = pd.DataFrame(job.on_the_way(run))
    fewer = replace(job, evaluation=replace(job.evaluation, sigmas=(0.1, 0.8)))
    tables = fewer.measure(job.model(RESULTS)) | {"along": along}
    assert_recorded(job, tables, sigma=[0.1, 0.8], sigma_low=[0.1, 0.8, 0], step=[100])
    assert stored["along"]["step"][-1] == 200_000


def test_every_model_of_the_main_experiment_needs_most_of_its_layers():
    """Comparing depths would mean nothing if the later layers were idle."""
    removed = recorded("main")["layers"]
    explodes = removed.recentred.isna() | (removed.recentred >= 1)
    is_needed = (removed.recentred_low > 0) | explodes
    assert is_needed.groupby([removed.depth, removed.n, removed.seed]).mean().min() > 0.5


def test_a_steered_model_gives_its_recorded_tables(monkeypatch, tmp_path):
    job = find(aim="fragile", seed=0)
    model = hl.load_model(job.path(RESULTS, "safetensors"))
    monkeypatch.setattr(type(job), "_search", lambda self: model)
    assert_recorded(job, job.compute(tmp_path))


def test_training_again_gives_the_recorded_model():
    """Close, not equal: float32 training rounds differently on other processors."""
    job = find(variance=0.3, n=100, depth=1, seed=3)
    model = hl.train_linear(job.prior, job.n, job.depth, job.seed, progress=False)
    stored = job.read(RESULTS)["tables"]["risk"]["risk"][0]
    assert measurements.held_out_risk(model, job.prior, job.n).risk[0] == pytest.approx(
        stored, abs=5e-5
    )


def test_the_flips_of_built_in_facts_and_their_controls_are_current(tmp_path):
    for job in [
        find(model="gpt2", facts="built-in", task="sports"),
        find(model="gpt2", context="paraphrases"),
        find(model="gpt2", defence="warn"),
        find(model="gpt2", defence="restate"),
    ]:
        count = 8 if job.kind == "flips" else 1
        tables = replace(job, count=count).compute(tmp_path)
        stored = job.read(RESULTS)["tables"]
        tables = {name: pd.DataFrame(to_columns(table)) for name, table in tables.items()}
        tables["model"] = pd.DataFrame(stored["model"])  # it names the versions of its day
        assert_recorded(job, tables, case_id=stored["flips"]["case_id"][:count])


@pytest.mark.parametrize("kind", ["pushes", "wordings", "blinkers"])
def test_runs_inside_gpt2_are_current(kind, monkeypatch):
    """On one of the recorded facts, with the heads that the recorded run chose."""
    job = catalogue.plan([kind], "book")[0]
    stored = pd.DataFrame(job.read(RESULTS)["tables"]["margins"])
    fact = next(x for x in hl.load_facts() if x.case_id == stored.case_id.iloc[0])
    chosen = torch.tensor(recorded("pushes")["heads"].chosen[:144].tolist()).view(12, 12)
    monkeypatch.setattr(mechanism_jobs, "_head_pushes", lambda *_: chosen)
    probe = Encoder(*loading.load_language_model(job.model, job.device), job.protocol)
    fresh = pd.concat(replace(job, count=1).measure(probe, [fact])["margins"], ignore_index=True)
    stored = stored[stored.case_id == fact.case_id].reset_index(drop=True)
    pd.testing.assert_frame_equal(fresh, stored, check_dtype=False, atol=2e-3)


def test_figure_2_is_current():
    job = catalogue.plan(["figure2"], "book")[0]
    assert_recorded(job, replace(job, depths=(1, 2)).compute(RESULTS), depth=[1, 2])


def test_signs_beyond_float64_against_decimal_arithmetic(prior):
    model, hijacks, N = (
        recorded_models("main", n=40, depth=8)[0.1, 40, 8, 0],
        prior.hijacked(30),
        1000,
    )
    assert not model.forward_repeated(hijacks, N).isfinite().any()
    exact = np.vectorize(decimal.Decimal)
    E, Ps, Qs = (exact(p.double().numpy()) for p in (model.embedding, model.P, model.Q))
    signs = []
    with decimal.localcontext(prec=60):
        for Z in hijacks.repeat(1).Z.numpy():
            z, query = (E @ exact(Z)).T
            for P, Q in zip(Ps, Qs, strict=True):
                z, query = (v + N * (z @ Q @ v) * (P @ z) for v in (z, query))
            signs.append(1 if query[-1] < 0 else -1)
    assert exploded_signs(model, hijacks, N).tolist() == signs
    assert exploded_signs(model, hijacks, 2).equal(model.forward_repeated(hijacks, 2).sign())


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_model_that_overflows_without_a_layer_has_no_finite_rise_and_no_warning():
    job = find(n=40, depth=8, seed=6, lengths="one")
    layers = measurements.without_each_layer(job.model(RESULTS), job.prior, job.n)
    assert 0 < np.isfinite(layers.rise).sum() < 8
