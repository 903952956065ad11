"""The compiled engine and the graph engine, held against plain torch and autograd on the same noise."""

import math

import numpy as np
import pytest
import scipy.stats
import torch

import hjb
from hjb import neural, threads
from hjb.neural.detours import Detours
from hjb.neural.engines import engine_for
from hjb.neural.exploration import Easer, Easing
from hjb.neural.gpu import GraphEngine, as_formulas
from hjb.neural.placement import architecture_for
from hjb.neural.scoring import score
from hjb.neural.streams import Stream

STEPS, COUNT, STREAM = 12, 37, Stream.of(0, "test")
COMMON = {"dim": 3, "horizon": 0.6, "start": [0.5, -1, 0.2], "terminal_cost": "sum((x - 1)**2)"}
PROBLEMS = {
    "additive": {
        "drift": "sin(t) - x**3 + roll(x, 1)",
        "running_cost": "t*sum(x**2)",
        "diffusion": [[1, 0.5, 0], [0, 1, 0.2], [-0.3, 0, 0.8]],
    },
    "rectangular": {
        "drift": ["x[1]", "x[0]", "-x[2]"],
        "diffusion": [[0, 0.2], ["1 + 0.3*sin(x[0])", 0], ["t", "x[1]"]],
    },
    "untraced": {
        "drift": lambda x, t: -x.erf() * math.cos(t),
        "diffusion": lambda x, t: 1 + 0.2 * x.erf(),
        "running_cost": "x[0]",
    },
}


def setting(name, kind="default", noise_scale=False):
    problem = hjb.Problem(**COMMON | PROBLEMS[name])
    builders = {"mlp": neural.Network.paper_mlp, "densenet": neural.Network.paper_densenet}
    network = (
        builders[kind](problem)
        if kind in builders
        else neural.Network(architecture_for(problem, 21, noise_scale))
    )
    network.weights.data += 0.05 * torch.randn(
        len(network.weights), generator=torch.Generator().manual_seed(0)
    )
    network.centre += 0.3
    network.scale *= 1.4
    return problem, network


def outcome(engine, problem, loss="log-variance", **options):
    batch = engine.batch(problem, STREAM, COUNT, **options)
    found = score(batch, neural.LOSSES[loss], 0.5, 1)
    paths = batch.paths
    return paths.states, paths.log_weight, paths.sampling_log_weight, batch.gradient(found.slopes)


def assert_alike(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        torch.testing.assert_close(
            a.double().cpu(), b.double().cpu(), rtol=0, atol=3e-5 * b.abs().max().item()
        )


def both(problem, network, **options):
    return [engine_for(network, problem, STEPS, name=name, **options) for name in ("compiled", "torch")]


@pytest.mark.parametrize("loss", neural.LOSSES)
def test_every_loss_has_the_same_gradient_in_both_engines(loss):
    problem, network = setting("additive")
    engines = both(problem, network, pathwise=neural.LOSSES[loss].pathwise)
    eased = Easer(problem, STEPS)(Easing(1.3, 0.4, 2.0))
    assert_alike(*(outcome(engine, eased, loss, gain=0.8) for engine in engines))


@pytest.mark.parametrize("kind", ["default", "mlp", "densenet"])
def test_the_pathwise_gradient_agrees_where_the_noise_depends_on_the_state(kind):
    problem, network = setting("rectangular", kind)
    assert_alike(
        *(outcome(engine, problem, "relative-entropy") for engine in both(problem, network, pathwise=True))
    )


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("options", [{}, {"noise_scale": True}, {"sampling_control": True}])
def test_paths_gradients_and_jacobians_agree(name, options):
    problem, network = setting(name, noise_scale=True)
    if "sampling_control" in options:
        options = {"sampling_control": lambda x, t: (x * t)[:, : problem.noise_dim]}
    engines, used = both(problem, network, **options), torch.arange(COUNT) != 3
    starts = np.random.default_rng(0).normal(size=(COUNT, 3))
    assert_alike(*(outcome(engine, problem, starts=starts) for engine in engines))
    rows = [engine.batch(problem, STREAM, COUNT).jacobian(used) for engine in engines]
    prior = torch.linspace(1, 3, len(network.weights))
    assert_alike(*([part, engine.gram(part, prior)] for engine, part in zip(engines, rows, strict=True)))


@pytest.mark.parametrize("noise_scale", [False, True])
def test_detours_agree(noise_scale):
    problem, network = setting("rectangular", noise_scale=True)
    engines, detours = (
        both(problem, network, noise_scale=noise_scale),
        Detours.draw(STREAM.numpy(), COUNT, 2, STEPS, 0.6),
    )
    assert_alike(*(outcome(engine, problem, detours=detours) for engine in engines))
    batches = [engine.batch(problem, STREAM, COUNT, detours=detours) for engine in engines]
    assert_alike(*([b.jacobian(torch.ones(COUNT, dtype=bool)), b.paths.sampling_controls] for b in batches))
    strayed = (batches[0].paths.sampling_controls != batches[0].paths.controls).any(0).any(1)
    assert strayed.tolist() == detours.taken.tolist() == [path % 4 == 3 for path in range(COUNT)]


def test_muted_steps_are_left_out_alike():
    problem, network = setting("additive", noise_scale=True)
    muted, slopes = (
        torch.arange(STEPS)[:, None] > torch.arange(COUNT) - 3,
        torch.linspace(1, 2, COUNT).double(),
    )
    graph = GraphEngine(network, as_formulas(problem), STEPS, noise_scale=True, device=torch.device("cpu"))
    found = []
    for engine in *both(problem, network, noise_scale=True), graph:
        batch = engine.batch(problem, STREAM, COUNT)
        batch.mute(muted)
        found.append([batch.jacobian(slopes > 0), batch.gradient({"log_weight": slopes})])
    assert_alike(*found[:2])
    assert_alike(*found[1:])
    assert found[0][0].any(1).tolist() == [path > 2 for path in range(COUNT)]


def test_the_comparison_sees_other_noise():
    problem, network = setting("additive")
    first, second = both(problem, network)
    with pytest.raises(AssertionError):
        assert_alike(
            [first.batch(problem, STREAM, COUNT).paths.states],
            [second.batch(problem, STREAM.skip(1), COUNT).paths.states],
        )


def test_the_jacobian_of_a_users_module_is_autograds():
    class Own(torch.nn.Linear):
        def forward(self, x, t):
            return super().forward(x).tanh() * (1 + t)

    problem, _ = setting("additive")
    batch = engine_for(Own(3, 3), problem, STEPS).batch(problem, STREAM, COUNT)
    slopes = torch.linspace(-1, 1, COUNT, dtype=torch.float64)
    assert_alike([-slopes.float() @ batch.jacobian(slopes < 2)], [batch.gradient({"log_weight": slopes})])


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
    ],
)
def test_the_graph_engine_agrees_with_autograd_on_its_own_noise(device, monkeypatch):
    problem, network = setting("additive", noise_scale=True)
    place = torch.device(device)
    graph = GraphEngine(network.to(place), as_formulas(problem), STEPS, noise_scale=True, device=place)
    plain = engine_for(network, problem, STEPS, name="torch", noise_scale=True, device=place)
    if device == "cuda":
        monkeypatch.setattr(Stream, "normals", Stream.all_normals)
    for easing in (Easing(1.3, 0.4, 2.0), Easing(1.1, 0.1), Easing()):
        network.weights.data *= 0.9
        eased = Easer(problem, STEPS)(easing)
        detours = Detours.draw(STREAM.numpy(), COUNT, 3, STEPS, 0.6) if easing.heat > 1.2 else None
        assert_alike(*(outcome(e, eased, gain=1 / easing.heat, detours=detours) for e in (graph, plain)))


def test_the_step_loop_makes_no_tensor_on_another_device():
    problem, network = setting("rectangular", noise_scale=True)
    formulas = as_formulas(problem.replace(running_cost=2))
    engine = GraphEngine(network, formulas, STEPS, noise_scale=True, device=torch.device("cpu"))
    engine.device, engine.control = torch.device("meta"), network.to("meta")
    engine._prepare(COUNT, eased=True)
    engine._sample()  # on the meta device, reading a value raises too
    assert {part.device.type for part in engine._record} == {"meta"}


def test_the_number_of_threads_changes_nothing():
    problem, results = hjb.load_problem("double-well-10", steps=50), []
    for count in (1, 3):
        with threads.limit(count):
            results.append(neural.train(problem, iterations=4, batch=100).control.weights)
    assert torch.equal(*results)


def test_the_noise_is_standard_normal_and_independent():
    draws = STREAM.all_normals(50, 1000, 3, torch.device("cpu")).double().numpy()
    assert scipy.stats.kstest(draws.ravel(), "norm").pvalue > 1e-3
    assert scipy.stats.kstest(1.03 * draws.ravel(), "norm").pvalue < 1e-3
    for axis in range(3):
        for power in (1, 2):
            centred = draws**power - (power - 1)
            assert abs((centred * np.roll(centred, 1, axis)).mean()) < 4 * power / draws.size**0.5


def test_merged_steps_follow_the_same_brownian_path():
    cpu = torch.device("cpu")
    fine, coarse = STREAM.all_normals(8, 5, 3, cpu), Stream(STREAM.key, merged=4).all_normals(2, 5, 3, cpu)
    torch.testing.assert_close(fine.view(2, 4, 5, 3).sum(1) / 2, coarse)
