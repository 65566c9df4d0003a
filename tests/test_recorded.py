"""The committed results are complete, and today's code still gives them."""

import decimal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hijacklib as hl
from hijacklib.book import trained
from hijacklib.book.findings import RESULTS
from hijacklib.experiments import measurements
from hijacklib.experiments.jobs import to_columns

JOBS = experiments.plan(list(experiments.EXPERIMENTS), "book")


def find(**labels):
    return next(job for job in JOBS if labels.items() <= job.labels.items())


def assert_recorded(job, name, table):
    stored = pd.DataFrame(job.read(RESULTS)["tables"][name]).head(len(table))
    pd.testing.assert_frame_equal(
        table.reset_index(drop=True), stored, check_dtype=False, rtol=1e-3, atol=1e-6
    )


def test_results_are_whole_with_no_strays_and_small():
    assert all(job.finished(RESULTS) for job in JOBS)
    files = list(RESULTS.glob("*/*"))
    assert {f"{path.parent.name}/{path.stem}" for path in files} == {job.name for job in JOBS}
    assert sum(path.stat().st_size for path in files) < 20e6


@pytest.mark.parametrize(
    "labels",
    [
        {"d": 20, "n": 20, "depth": 3, "seed": 1},
        {"variance": 1.0, "depth": 1, "form": "tokens"},
        {"share": 0.1},
    ],
)
def test_a_committed_model_gives_its_recorded_tables(labels):
    original = find(**labels)
    job = replace(original, evaluation=replace(original.evaluation, sigmas=(0.1,)))
    for name, table in job.measure(original.model(RESULTS)).items():
        assert_recorded(original, name, table)


def test_training_again_gives_the_recorded_model():
    """Close, not equal: float32 training rounds differently on other processors."""
    job = find(d=20, n=20, depth=2, seed=3)
    model = hl.train_linear(job.prior, job.n, job.depth, job.seed, progress=False)
    stored = job.read(RESULTS)["tables"]["risk"]["risk"][0]
    assert measurements.held_out_risk(model, job.prior, job.n).risk[0] == pytest.approx(
        stored, abs=5e-5
    )


def test_figure_1_and_its_controls_are_current(tmp_path):
    for job in [
        find(model="gpt2", facts="built-in", task="sports"),
        find(model="gpt2", context="paraphrases"),
        find(model="gpt2", defence="warn"),
        find(model="gpt2", defence="restate"),
    ]:
        count = 8 if job.kind == "flips" else 1
        tables = replace(job, count=count).compute(tmp_path)
        del tables["model"]
        for name, table in tables.items():
            assert_recorded(job, name, pd.DataFrame(to_columns(table)))


def test_figure_2_is_current():
    job = experiments.plan(["figure2"], "book")[0]
    for name, table in replace(job, depths=(1, 2)).compute(RESULTS).items():
        assert_recorded(job, name, table)


def test_signs_beyond_float64_against_decimal_arithmetic(prior):
    model, hijacks, N = trained.models(40)[8, 0], prior.hijacked(30), 1000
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
    assert trained.exploded_signs(model, hijacks, N).tolist() == signs
    assert trained.exploded_signs(model, hijacks, 2).equal(
        model.forward_repeated(hijacks, 2).sign()
    )
