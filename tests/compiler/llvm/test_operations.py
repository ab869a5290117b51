"""Fused code against PyTensor's Python implementations, either side of the vector's length."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.compile.mode import NUMBA, Mode
from pytensor.raise_op import Assert
from pytensor.scan import until
from pytensor.scan.op import Scan

from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.llvm import FAST_MODE
from pymc_unbiased.compiler.llvm.fused import FusedOp
from pymc_unbiased.compiler.routine import Routine

PYTHON = Mode("py", "minimum_compile")
LENGTHS = st.sampled_from([1, 2, 3, 7, 8, 9, 16, 21])


def operations(function):
    return [node.op for node in function.maker.fgraph.toposort()]


def compare(build, *values, whole=True):
    """With `whole`, all arithmetic must have gone into one fused function."""
    inputs = [pt.tensor(dtype=value.dtype.name, shape=value.shape) for value in values]
    outputs = build(*inputs)
    reference = pytensor.function(inputs, outputs, mode=PYTHON, on_unused_input="ignore")
    with np.errstate(all="ignore"):
        expected = reference(*values)
    sources = {x: pt.tensor(dtype="float64", shape=x.type.shape) for x in inputs}
    offsets = dict(zip(sources.values(), starts(values), strict=False))
    sizes = [x.size for x in expected]
    placed = list(zip(graphs.freeze(outputs, sources), starts(expected), sizes, strict=False))
    routine = Routine(offsets, placed)
    assert routine.backend == ("fused" if whole else "mixed")
    source, found = np.concatenate(values, axis=None, dtype=float), np.zeros(sum(sizes))
    routine(source, found)
    for i, (ours, theirs) in enumerate(
        zip(np.split(found, starts(expected)[1:]), expected, strict=True)
    ):
        np.testing.assert_allclose(ours, theirs.ravel(), 1e-11, 1e-12, err_msg=f"output {i}")
    np.testing.assert_array_equal(source, np.concatenate(values, axis=None))


def starts(arrays):
    return np.cumsum([0, *(x.size for x in arrays[:-1])]).tolist()


def normal(*shape):
    return np.random.default_rng([0, *shape]).normal(size=shape)


def with_gradients(outputs, *inputs):
    cost = sum(pt.sin(output).sum() for output in outputs)
    return [*outputs, *pytensor.grad(cost, inputs)]


@settings(derandomize=True, max_examples=3, deadline=None)
@given(LENGTHS, LENGTHS, LENGTHS)
def test_reductions_and_products(rows, columns, depth):
    def build(x, y):
        cube = x[:, :, None] * y
        return [
            *(x.sum(0), x.sum(1), x.max(0), x.min(1), x.max(), x.prod(1), cube.sum((0, 2))),
            *((x > -1).all(0), (x > 1).any(), (x > 0).sum(1), x.cumsum(0), x.cumprod(1)),
            *(x @ y, x.T @ x[:, 0], pt.logsumexp(x, 1), pt.special.softmax(x, axis=0)),
        ]

    compare(build, normal(rows, columns), normal(columns, depth))


@settings(derandomize=True, max_examples=3, deadline=None)
@given(LENGTHS, LENGTHS, st.sampled_from([3, 8, 203]))
def test_indexing(rows, columns, picks):
    rng = np.random.default_rng(picks)
    i, j = rng.integers(-rows, rows, picks), rng.integers(columns, size=picks)

    def build(x):
        outputs = [
            *(x[i], x[i, j], x[:, j], x[::-1, ::2], x[-1], x.T.ravel(), x.diagonal()),
            *(x[::2].set(x[::-2] ** 2), x[:, -1].inc(x[:, 0]), x[i].inc(x[0])),
            x[rng.permutation(rows)[:9]].set(x[0]),
            *(pt.concatenate([x, 2 * x[:1]]), pt.stack([x, -x], -1), x.reshape((columns, -1))),
        ]
        return with_gradients(outputs, x)

    compare(build, normal(rows, columns))


@pytest.mark.parametrize("groups", [60, 255, 257, 65_535, 65_537])
def test_indices_fit_their_tables(groups):
    index = np.r_[groups - 1, np.random.default_rng(0).integers(groups, size=600)]
    compare(lambda x: with_gradients([x[index]], x), normal(groups))


@pytest.mark.parametrize("length", [5, 19])
def test_types_and_special_values(length):
    def build(x, n, flag, single):
        return [
            *(pt.maximum(x, 0), pt.minimum(0, x), x.max(), x.min(), pt.sign(x), pt.clip(x, -1, 1)),
            *(pt.isnan(x), pt.isinf(x), pt.neq(x, x[::-1]), x >= n, pt.switch(x, n, -np.inf)),
            *(n * n, -n, abs(n), n / 3, pt.sign(n), n.sum(), pt.floor(x), (n / 2).astype("int32")),
            *(~flag, flag ^ (n > 0), flag * flag, flag + flag, flag * x, pt.maximum(flag, n > 0)),
            *(single * single, single + x, n.astype("uint8") * x, ~n, n & 5, x**5),
        ]

    x = np.resize([np.inf, -1.5, np.nan, 0, -np.inf, 2.5], length)
    n = np.resize([100, -7, 0, 3], length).astype("int8")
    compare(build, x, n, normal(length) > 0, normal(length).astype("float32"))


@pytest.mark.parametrize(("size", "columns"), [(1, 1), (3, 2), (4, 19), (9, 1), (14, 15)])
def test_factorisations_and_solves(size, columns):
    def build(a, b):
        outputs = [a @ b, a.T @ b, b.T @ a.T]
        for lower in (True, False):
            outputs += [
                pt.linalg.cholesky(a, lower=lower),
                pt.linalg.solve_triangular(a, b, lower=lower),
                pt.linalg.solve_triangular(a.T, b, lower=lower, unit_diagonal=True),
                pt.linalg.solve_triangular(a.T, b[:, 0], lower=lower),
                pt.linalg.cho_solve((a, lower), b),
            ]
        return [*outputs, pt.linalg.solve(a + a.T, b, assume_a="pos")]

    # It is not symmetric, so that reading the wrong triangle shows.
    compare(build, normal(size, size) + 3 * size * np.eye(size), normal(size, columns))


@pytest.mark.parametrize("size", [2, 9])
def test_failed_factorisations_are_nan(size):
    a = pt.matrix(shape=(size, size))
    outputs = [pt.linalg.cholesky(a), pt.linalg.solve_triangular(a, np.ones(size))]
    singular = np.diag(np.arange(size)[::-1]).astype(float)
    assert all(np.isnan(x).all() for x in pytensor.function([a], outputs, mode=FAST_MODE)(singular))


def test_batches_and_large_products():
    def build(a, b, x):
        factors = pt.linalg.cholesky(a @ a.mT + np.eye(2))
        solved = pt.linalg.solve_triangular(factors, b, lower=True, b_ndim=1)
        return [solved, x @ x[0], x.T @ x[:, 0], x[:, 1] @ x, x[:, ::2] @ x[:200, :3]]

    compare(build, normal(11, 2, 2), normal(3, 1, 2), normal(700, 400))


def scan(*arguments, **options):
    return pytensor.scan(*arguments, **options, return_updates=False)


@pytest.mark.parametrize("state", [(), (2,), (11,)])
def test_scans_and_their_gradients(state):
    def build(shocks, start, weight):
        def step(shock, older, old, total, weight):
            new = pt.tanh(weight * old - 0.3 * older + shock)
            return new, total + old.sum(), new * older

        initial = [{"initial": start, "taps": [-3, -1]}, pt.zeros(()), None]
        path, total, products = scan(step, shocks, initial, weight)
        return with_gradients([path, total[-1], products], shocks, start, weight)

    compare(build, normal(13, *state), normal(3, *state), normal(*state))


def test_scans_that_keep_few_steps_swap_states_or_nest():
    def build(x):
        taps = {"initial": x[:3], "taps": [-3, -1]}
        ring = scan(lambda a, b: pt.sin(a) + b / 2, outputs_info=[taps], n_steps=11)
        first, second = scan(lambda a, b: (b, a + b[::-1]), outputs_info=[x, x**2], n_steps=5)
        nested = scan(lambda u, a: scan(lambda b: pt.cos(b * u), None, a, n_steps=4)[-1], x, x[0])
        return [ring[-2:], first[-1], second[-1], *with_gradients([nested], x)]

    compare(build, normal(10))


def test_scans_that_index_by_a_sequence():
    data, times = pt.constant(normal(3, 12)), np.array([0, 11, -1, -12, 4, 4])

    def build(x, times=times):
        def step(t, a, x):
            return pt.sin(a) * data[:, t] + x[t, 1:] + x[t, 0]

        return [scan(step, times, pt.ones(3), x)]

    compare(build, normal(12, 4))
    x = pt.matrix(shape=(12, 4))
    out_of_range = pytensor.function([x], build(x, times + 1), mode=FAST_MODE)
    assert any(isinstance(op, Scan) for op in operations(out_of_range))


def test_unknown_operations_run_between_fused_pieces():
    def build(x):
        stopped = scan(lambda a: (2 * a, until(a > 9)), None, x[0] ** 2, n_steps=40)
        return [pt.exp(pt.sort(x**2)).sum() + x, pt.log(stopped).sum(), (x[x > 0] + 1).sum()]

    compare(build, normal(12), whole=False)


def test_strided_inputs():
    compare(lambda x, i: [pt.exp(x[:, i])], normal(9, 10), np.array(3), whole=False)


def test_errors_are_still_raised():
    x = pt.vector(shape=(9,))
    checked = pytensor.function([x], Assert("positive")(pt.exp(x), (x > 0).all()), mode=FAST_MODE)
    np.testing.assert_allclose(checked(np.ones(9)), np.e)
    with pytest.raises(AssertionError, match="positive"):
        checked(-np.ones(9))
    checked.trust_input = True
    with pytest.raises(ValueError, match=r"shape \(9,\)"):
        checked(np.ones(3))


def test_other_modes_are_untouched():
    x = pt.vector(shape=(9,))
    for mode in (None, NUMBA):
        function = pytensor.function([x], pt.exp(x), mode=mode)
        assert not any(isinstance(op, FusedOp) for op in operations(function))


def test_code_depends_on_the_graph_but_not_on_long_data():
    def assembly(data, factor):
        x = pt.vector(shape=(9,))
        output = pt.exp(factor * x + data).sum()
        return operations(pytensor.function([x], output, mode=FAST_MODE))

    assert assembly(normal(9), 2.0) == assembly(normal(9) + 1, 2.0) != assembly(normal(9), 3.0)
