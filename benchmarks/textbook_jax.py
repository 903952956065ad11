"""The textbook iteration under JAX's `jit` and `scan`. Prints its seconds. The network is evaluated once a step."""

import itertools

import jax
import jax.numpy as jnp

from benchmarks.textbook import median_seconds

PATHS, STEPS = 500, 200
KAPPA, NU = jnp.array([5.0] * 3 + [1.0] * 7), jnp.array([3.0] * 3 + [1.0] * 7)


def loss(layers, key):
    def step(carry, inputs):
        (x, y), (t, dw) = carry, inputs
        u = jnp.concatenate([x, jnp.full((PATHS, 1), t)], 1)
        for index, (matrix, bias) in enumerate(layers):
            u = (jnp.tanh(u) if index else u) @ matrix + bias
        v = jax.lax.stop_gradient(u)
        y += ((0.5 * u * u - u * v) / STEPS - u * dw).sum(1)
        return (x + (v - 4 * KAPPA * x * (x**2 - 1)) / STEPS + dw, y), None

    noise = jax.random.normal(key, (STEPS, PATHS, 10)) / STEPS**0.5
    (x, y), _ = jax.lax.scan(
        step, (-jnp.ones((PATHS, 10)), jnp.zeros(PATHS)), (jnp.arange(STEPS) / STEPS, noise)
    )
    return (y - (NU * (x - 1) ** 2).sum(1)).var()


@jax.jit
def iterate(layers, mean, square, key):
    key, own = jax.random.split(key)
    slope = jax.grad(loss)(layers, own)
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, slope)
    square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, slope)
    return (
        jax.tree.map(lambda w, m, s: w - 1e-3 * m / (s**0.5 + 1e-8), layers, mean, square),
        mean,
        square,
        key,
    )


def main():
    key = jax.random.key(0)
    layers = [
        (0.1 * jax.random.normal(key, size), jnp.zeros(size[1]))
        for size in itertools.pairwise((11, 30, 30, 10))
    ]
    zeros = jax.tree.map(jnp.zeros_like, layers)
    print(median_seconds(lambda: jax.block_until_ready(iterate(layers, zeros, zeros, key))))


if __name__ == "__main__":
    main()
