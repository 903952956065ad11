"""Users' controls and functions of time on the compiled engine, held against plain torch."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import hjb
from hjb import neural
from hjb.neural.compiled.dynamics import Dynamics
from hjb.neural.compiled.lanes import WIDTH
from hjb.neural.compiled.player import play
from hjb.neural.compiled.tape import fresh_rows, record
from hjb.neural.engines import engine_for
from tests.neural.test_engines import COMMON, COUNT, PROBLEMS, STEPS, STREAM, assert_alike, both, outcome

PROBLEM = hjb.Problem(**COMMON | PROBLEMS["additive"])


class Own(nn.Module):
    """Some layers, and a function that uses them."""

    def __init__(self, use, middle=nn.Tanh):
        super().__init__()
        self.use, self.strength = use, 1.0
        self.register_buffer("total", torch.zeros(3))
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.layers = nn.Sequential(nn.Linear(4, 9), middle(), nn.Linear(9, 3))
            self.square, self.other = nn.Linear(3, 3), nn.Linear(3, 3, bias=False)
            self.table = nn.Parameter(torch.randn(STEPS, 3))

    def forward(self, x, t):
        return self.use(self, x, t)


def plain(own, x, t):
    return own.layers(torch.cat([x, torch.full((len(x), 1), t)], 1))


def filled(own, x, t):
    inputs = torch.empty(len(x), 4)
    inputs[:, 3] = math.cos(t)
    inputs[:, :3] = x
    return own.layers(inputs)


def keeps_count(own, x, t):
    own.total += x.detach().mean(0)
    return own.square(x)


def without_autograd(own, x, t):
    with torch.no_grad():
        inner = own.other(x)
    return own.square(inner)


ACTIVATIONS = [
    nn.Tanh,
    nn.ReLU,
    nn.SiLU,
    nn.GELU,
    nn.ELU,
    nn.SELU,
    nn.LeakyReLU,
    nn.Softplus,
    nn.Sigmoid,
    nn.ReLU6,
]
TRACED = [
    Own(plain, middle) for middle in [*ACTIVATIONS, lambda: nn.LayerNorm(9), lambda: nn.GELU("tanh")]
] + [
    Own(filled),
    Own(lambda own, x, t: own.square(x).nan_to_num() * torch.sigmoid(100 * own.other(x))),
    Own(lambda own, x, t: own.square(x) * t ** own.table[0].exp()),
    Own(lambda own, x, t: own.square(x + own.square(x).sin()) * (0.5 if t < 0.3 else -t)),
    Own(lambda own, x, t: (own.table[0] + t * own.table[1]).expand(len(x), 3)),
    Own(lambda own, x, t: (own.other.weight @ x.T).T + own.square(torch.sin(torch.arange(3) * t))),
    Own(lambda own, x, t: own.square(torch.stack([x, x * np.exp(-t)], 1)).sum(1) @ torch.ones(3, 3).tril()),
]
UNTRACED = [
    Own(plain, lambda: nn.BatchNorm1d(9)),
    Own(plain, nn.Dropout),
    Own(keeps_count),
    Own(lambda own, x, t: (own.square(x), own.other(x))[t > 0.52]),
    Own(lambda own, x, t: own.total[(x + 1.5).long()]),
    Own(without_autograd),
    Own(lambda own, x, t: own.square(own.other(x).detach())),
    Own(lambda own, x, t: own.square(x - x.mean(0))),
    Own(lambda own, x, t: own.table[round(t / 0.05)] * x),
    Own(lambda own, x, t: (own.square if t < 0.52 else own.other)(x)),
    Own(lambda own, x, t: x @ (own.square if t < 0.52 else own.other).weight),
    Own(lambda own, x, t: own.square(x[:, torch.arange(3).roll(int(t > 0.52))])),
    Own(lambda own, x, t: own.square(x) if x.max() < 1e6 else x),
]


@pytest.mark.parametrize("control", TRACED)
def test_a_traced_module_gives_torchs_paths_gradients_and_jacobian(control):
    engines, used = both(PROBLEM, control), torch.arange(COUNT) != 3
    assert_alike(*(outcome(engine, PROBLEM, gain=0.8) for engine in engines))
    if control.use is not filled:  # torch.func cannot take that one path by path
        assert_alike(*([engine.batch(PROBLEM, STREAM, COUNT).jacobian(used)] for engine in engines))
    assert engines[0].current is not engines[0].plain


@pytest.mark.parametrize("loss", neural.LOSSES)
def test_a_traced_module_serves_every_loss(loss):
    engines = both(PROBLEM, Own(plain), pathwise=neural.LOSSES[loss].pathwise)
    assert_alike(*(outcome(engine, PROBLEM, loss, gain=0.8) for engine in engines))


def test_a_module_that_hides_x_from_autograd_is_traced_unless_the_loss_is_pathwise():
    control = Own(lambda own, x, t: own.square(x.detach()))
    engine_for(control, PROBLEM, STEPS, name="compiled")
    with pytest.raises(hjb.InputError, match="cannot serve"):
        engine_for(control, PROBLEM, STEPS, name="compiled", pathwise=True)


@pytest.mark.parametrize("control", UNTRACED)
def test_a_module_that_no_tape_can_stand_for_is_left_to_torch(control):
    with pytest.raises(hjb.InputError, match="cannot serve"):
        engine_for(control, PROBLEM, STEPS, name="compiled")


def test_a_failed_trace_leaves_no_mark():
    control, generator = Own(keeps_count, nn.Dropout), torch.get_rng_state()
    engine_for(control, PROBLEM, STEPS)
    assert control.total.tolist() == pytest.approx(COMMON["start"])  # the one call that every control gets
    control = Own(plain, nn.Dropout)
    states = []
    for name in ("auto", "torch"):
        torch.set_rng_state(generator)
        engine_for(control, PROBLEM, STEPS, name=name)
        states.append(torch.get_rng_state())
    assert torch.equal(*states)


def clipped_by_a_hook():
    control = Own(plain)
    control.layers[2].weight.register_hook(lambda slope: slope.clamp(-50, 50))
    return control


@pytest.mark.parametrize(
    "control",
    [
        clipped_by_a_hook(),
        Own(lambda own, x, t: own.square(x) * (12 / torch.ones_like(x).norm()).clamp(max=1)),
        Own(lambda own, x, t: own.square(x) / (1 + torch.exp(own.table[0] + 1e4 * t * (t > 0.52)))),
    ],
)
def test_what_the_probes_cannot_show_is_caught_on_the_batch(control):
    found = []
    for name in ("auto", "torch"):
        batch = engine_for(control, PROBLEM, STEPS, name=name).batch(PROBLEM, STREAM, 200)
        found.append([batch.gradient({"log_weight": torch.full((200,), 100.0).double()}).nan_to_num(7.0)])
    assert_alike(*found)


def test_training_follows_a_module_that_a_callback_changes():
    def trained(engine, strength):
        own = Own(lambda own, x, t: own.strength * own.square(x))
        change = lambda step: setattr(own, "strength", strength if step.iteration > 2 else 1.0)  # noqa: E731
        neural.train(
            PROBLEM, control=own, steps=STEPS, iterations=6, batch=64, callback=change, engine=engine
        )
        return [own.square.weight]

    assert_alike(trained("auto", -2.0), trained("torch", -2.0))
    with pytest.raises(AssertionError):
        assert_alike(trained("auto", 1.0), trained("torch", -2.0))


@pytest.mark.parametrize(
    "drift",
    [
        lambda x, t: x * math.sin(t),
        lambda x, t: (1.0 if t < 0.3 else -2.0) * x**3,
        lambda x, t: torch.tensor([np.interp(float(t), [0, 1], [1, 3]), 0, 1]) - x,
        lambda x, t: torch.where(torch.tensor([t > 0.2, True, False]), x, x.roll(1, 1)),
    ],
)
def test_a_function_that_takes_t_out_of_torch_still_runs_without_python(drift):
    problem = PROBLEM.replace(drift=drift)
    assert not Dynamics(problem, STEPS).fed
    engines = both(problem, neural.Network.paper_mlp(problem), pathwise=True)
    assert_alike(*(outcome(engine, problem, "relative-entropy") for engine in engines))


@pytest.mark.parametrize(
    "drift",
    [
        lambda x, t: x if t < 0.52 else -x,
        lambda x, t: (-x, 3 - x)[bool(0.28 < t < 0.32)],
        lambda x, t: math.cos(t) * (x - x.mean(0)),
        lambda x, t: x.erf(),
    ],
)
def test_other_functions_are_called_at_each_step(drift):
    assert Dynamics(PROBLEM.replace(drift=drift), STEPS).fed


@pytest.mark.parametrize(
    "formula",
    [
        "exp(x[0])",
        "softplus(x[0])",
        "softplus(x[0]/100)",
        "2 + sin(where(abs(x[0]) == 1e300, 0, x[0]))",
        "2 + cos(where(abs(x[0]) == 1e300, 0, 1000*x[0]))",
        "maximum(x[0], x[1])",
        "minimum(x[0], x[1])",
        "abs(x[0])",
        "sign(x[0])",
        "where(x[0] <= x[1], x[0], 2)",
        "where(x[0] != x[1], 1, x[1])",
    ],
)
@np.errstate(all="ignore")
def test_a_tape_gives_numpys_values_at_the_edges_of_float64(formula):
    cost = PROBLEM.replace(running_cost=formula).running_cost
    edges = [0, 1, -1, 1e-300, 709.7, 709.9, -708, -744, -746, 1e300, np.inf, -np.inf, np.nan]
    states = np.random.default_rng(0).choice([*edges, *np.linspace(-700, 700, 13) / 1.1], (40, WIDTH, 3))
    tape = record(
        sorted({n for n in hjb.formula.graph.in_order(cost.node) if n.op == "input"}), [cost.node], {}
    )
    for x in states:
        rows = fresh_rows(tape)
        rows[:3] = x.T
        play(tape, 0, rows)
        np.testing.assert_allclose(rows[tape.results[0]], cost(x, 0.0), rtol=1e-15, atol=1e-323)
