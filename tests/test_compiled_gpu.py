"""The form "compiled" on a GPU against the same on a CPU, which is held to autograd."""

from dataclasses import replace

import pytest
import torch
from test_compiled import COMPILED, dense

import hijacklib as hl
from hijacklib.training import start_run

pytest.importorskip("cupy")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def on_both(model, n, **options):
    recipe = replace(COMPILED, **options)
    return [start_run(model, hl.Prior(model.d), n, 3, recipe, where) for where in ("cpu", "cuda")]


def go_to(run, step):
    while run.step < step:
        loss = run.advance()
    assert run.step == step
    return loss


def assert_same_state(cpu, gpu, within):
    expected, found = cpu.state(), gpu.state()
    assert expected.keys() == found.keys() and cpu.step == gpu.step
    assert torch.equal(expected.pop("rng"), found.pop("rng"))
    for name, tensor in expected.items():
        assert (found[name] - tensor).abs().max() <= within * tensor.abs().max(), name


@pytest.mark.parametrize(
    "d, depth, n, options",
    [
        (2, 1, 1, {"batch": 1}),
        (2, 3, 5, {"batch": 17}),
        (20, 2, 40, {"batch": 5000}),
        (20, 8, 40, {"batch": 5000, "share_after": 0}),
        (20, 8, 10, {"batch": 100, "share_after": 0, "contexts": 3}),
        (7, 4, 70, {"batch": 50, "share_after": 0, "contexts": 20, "every_length": True}),
        (23, 11, 3, {"batch": 19, "every_length": True}),
    ],
)
def test_the_gradient_is_the_cpus(d, depth, n, options):
    cpu, gpu = on_both(dense(d, depth, n), n, steps=1, clip=1e9, **options)
    assert gpu.advance() == pytest.approx(cpu.advance(), rel=1e-5)
    for name in "embedding", "P", "Q":
        # After one step, Adam's average is a tenth of the gradient.
        expected, found = (run.learned()[f"{name}.exp_avg"] for run in (cpu, gpu))
        largest = expected.abs().amax(dim=(-2, -1), keepdim=True)
        assert ((found - expected).abs() <= 2e-5 * largest).all()


@pytest.mark.parametrize("halve_every", [None, 70])
def test_a_run_is_the_cpus_and_either_resumes_the_other(halve_every, tmp_path):
    options = {"steps": 230, "batch": 12, "share_after": 30, "contexts": 4, "clip": 0.5}
    cpu, gpu = on_both(dense(3, 2, 5), 5, halve_every=halve_every, **options)
    assert go_to(gpu, 100) == pytest.approx(go_to(cpu, 100), rel=1e-4)
    assert_same_state(cpu, gpu, within=1e-4)
    cpu.save(tmp_path / "cpu")
    gpu.save(tmp_path / "gpu")
    cpu.finish(progress=False, checkpoint=tmp_path / "gpu")
    gpu.finish(progress=False, checkpoint=tmp_path / "cpu")
    assert_same_state(cpu, gpu, within=1e-4)


def test_it_skips_the_batches_that_the_cpu_skips():
    model = dense(3, 3, 5)
    model.P.data *= 100
    cpu, gpu = on_both(model, 5, steps=100, batch=2, rate=1e-9)
    calm, _ = on_both(dense(3, 3, 5), 5, steps=100, batch=2, rate=1e-9)
    for run in cpu, gpu, calm:
        go_to(run, 100)
    assert not torch.equal(cpu.rng.get_state(), calm.rng.get_state())  # so some were skipped
    assert_same_state(cpu, gpu, within=1e-2)


def test_it_falls_and_goes_back_as_the_cpu_does():
    cpu, gpu = on_both(dense(3, 2, 5), 5, steps=1200, batch=2, share_after=0)
    for run in cpu, gpu:
        go_to(run, 1100)
        run.raw.P.data *= 1e20
        go_to(run, 1200)
        assert run.undone == [1100]
    assert_same_state(cpu, gpu, within=1e-3)


def test_a_seed_gives_one_model_and_it_is_on_the_gpu(prior):
    recipe = replace(COMPILED, steps=300, share_after=100)
    first, second = (
        hl.train_linear(prior, 20, 4, recipe=recipe, device="cuda", progress=False) for _ in "12"
    )
    assert first.P.is_cuda and all(map(torch.equal, first.parameters(), second.parameters()))


def test_what_the_kernels_cannot_train_is_refused():
    frozen = hl.LinearTransformer(3, 2)
    frozen.embedding.requires_grad = False
    for model, cause in [
        (hl.LinearTransformer(24, 2), "d below 24"),
        (hl.LinearTransformer(3, 100), "too little shared memory"),
        (frozen, "frozen"),
    ]:
        with pytest.raises(ValueError, match=cause):
            start_run(model, hl.Prior(model.d), 5, 0, COMPILED, "cuda")
