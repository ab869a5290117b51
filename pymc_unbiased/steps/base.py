"""Everything that `pm.sample` asks of a step method, for steps that run compiled kernels."""

import inspect
import math
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from rich.progress import TextColumn
from rich.table import Column

from pymc_unbiased.core.choice import Choice
from pymc_unbiased.core.errors import InvalidInputError, ModelError
from pymc_unbiased.core.kernel_spec import KernelSpec
from pymc_unbiased.core.plan import from_arrays, to_arrays
from pymc_unbiased.core.target import LOG_PRIOR, POINT, points
from pymc_unbiased.execution.run import Run
from pymc_unbiased.kernels.chains import evaluate_states, run_chain
from pymc_unbiased.kernels.sampler import EVALUATIONS, FAILURES, Sampler
from pymc_unbiased.model.compiled import CompiledModel
from pymc_unbiased.model.prior_structure import needed_structure
from pymc_unbiased.model.reading import find_model
from pymc_unbiased.model.starts import Starts, no_density_error
from pymc_unbiased.steps.solve_transfer import RECIPIENTS, SolveTransfer
from pymc_unbiased.tuning.evaluation import NO_ROWS, idle_sampler
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.modes.starts import finite_starts
from pymc_unbiased.tuning.moves import specify
from pymc_unbiased.tuning.pilots import Pilots, Trace, load_kernels
from pymc_unbiased.tuning.rounds import refit, refit_moves
from pymc_unbiased.tuning.tuner import initialise

type Point = dict[str, np.ndarray]
type Stats = dict[str, tuple[type, list[int]]]


# Tuning windows, in draws: the first of a long run, and the shortest that is worth a fit.
FIRST_WINDOW, SHORTEST_WINDOW = 25, 10
WINDOWED_SHARE = 0.85  # of tuning; the rest adapts the step alone
MOST_WINDOW_VALUES = 4_000_000  # a window with more is thinned
FASTEST_ADAPTATION = 0.3
# The search for modes has one start for so many tuning draws, and so many evaluations for each.
DRAWS_PER_START, MOST_STARTS, SEARCH_COST = 125, 16, 10
_CARRIED = ("states", "slot", "tries", "successes", "distances", "velocity")
_BOOKKEEPING = ("tune_draws", "iteration", "_ends", "_window", "_sent")
COMMON_STATS: Stats = {
    "n_evaluations": (np.int64, []),
    "n_failures": (np.int64, []),
}


@dataclass_state
class ChainState(StepMethodState):
    tune: bool
    chain: dict[str, Any]


class _CompileFirst:
    """`pm.sample` reads `stats_dtypes` before it forks, so chains can inherit one compilation."""

    def __get__(self, step: Any, owner: type) -> list[dict[str, type]]:
        if step is None:
            return []
        step._load()
        return step._stats_dtypes

    def __set__(self, step: Any, value: list[dict[str, type]]) -> None:
        step._stats_dtypes = value


class CompiledStep(BlockedStep):
    """A step method whose chain is the first chain of a `Sampler`.

    Its kernel comes from the estimators' tuner, under the subclass's `choice`. A subclass writes
    `advance`, and lists its own stats in `stats_dtypes_shapes`, beside `COMMON_STATS`, and whatever
    it keeps from draw to draw in `chain_attributes`. The sampler shares `self.rng`.
    """

    _state_class = ChainState
    stats_dtypes = _CompileFirst()
    stats_dtypes_shapes = COMMON_STATS
    moves_discrete: ClassVar[bool] = False
    chain_attributes: ClassVar[tuple[str, ...]] = ("kernel", "adaptation")
    # The stats that the progress bar shows: the heading and the format of each.
    progress_stats: ClassVar[Mapping[str, tuple[str, str]]] = {}

    choice = Choice()
    problem: CompiledModel
    kernel: Kernel
    adaptation: float  # the rate at which steps are tuned
    sampler: Sampler
    tune: bool
    iteration: int  # draws made so far, of which the first `tune_draws` tune
    _ends: list[int]
    _window: list[np.ndarray]
    _sent: list[bytes]  # the point as last returned; empty before the first draw

    def __new__(cls, vars: Any = None, *more: Any, **options: Any) -> Any:
        cls.check_call(more, options)
        model = options["model"] = find_model(options.get("model"))
        return super().__new__(cls, cls.own_values(model, vars), **options)

    def __init__(
        self,
        vars: Any = None,
        *,
        model: Any = None,
        initial_point: Point | None = None,
        compile_kwargs: Mapping[str, Any] | None = None,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        self.model = find_model(model)
        self.vars = self.own_values(self.model, vars)
        self.rng = get_random_generator(rng)
        self._token = uuid.uuid4().bytes
        self._reset(0)

    # What a subclass writes or extends.

    def read(self) -> CompiledModel:
        """Return the model as this step sees it, which is not yet machine code."""
        raise NotImplementedError

    def advance(self) -> dict[str, Any]:
        """Make one draw, by calling `iterate`, and return the subclass's stats."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Check and compile what depends on `self.problem`, which follows the model's data."""
        self.structure = needed_structure(self.model, self.problem, self.choice)
        self._starts = None if self.has_company else Starts(self.model)
        load_kernels(self.problem)

    def begin(self) -> None:
        """Start a chain from `self.sampler.state()`."""
        self.adaptation = FASTEST_ADAPTATION * self.tune
        self.kernel = Kernel.first(self.problem, self.choice, self.structure, self.point())

    def adapt(self, trace: Trace) -> None:
        """Learn from the tuning window that has just ended."""
        self.kernel = refit(self.problem, self.kernel, trace)

    def condition(self) -> None:
        """Bring the chain up to date after another step has changed its point."""
        self.evaluate(self.sampler.state()[None])

    def rebuild(self) -> None:
        """Continue the chain under `self.kernel`."""
        spec = specify(self.kernel, adapting=bool(self._ends))
        self.use(spec._replace(links=spec.links.copy()))

    # What a subclass calls.

    def iterate(self, count: int = 1, chains: int = 1) -> float:
        """Make `count` iterations, and return their mean acceptance probability."""
        return run_chain(self.sampler, chains, count, self.adaptation, self._record, NO_ROWS)

    def initialise(self, state: np.ndarray, starts: int = 1) -> None:
        """Fit the kernel from `state` and, if it owns every variable, from dispersed starts."""
        layout, dispersed = self.problem.layout, self._starts

        def find_starts(count: int) -> np.ndarray:
            if dispersed is None or count == 1:
                return state[None]
            others = finite_starts(pilots, dispersed.dispersed, self.point()[None], count)
            return np.vstack([state, state if others is None else others])[:count]

        with self.pilots() as pilots:
            try:
                self.kernel, states = initialise(pilots, self.kernel, find_starts, starts)
            except ModelError:
                if starts == 1:
                    raise
                # The user's own start may be the only one at which the solver works.
                self.kernel, states = initialise(pilots, self.kernel, find_starts, 1)
        moved = self.problem.continuous + len(self.problem.sites)
        own, found = self.sampler.state(), states[0].copy()
        points(found, layout.size)[moved:] = points(own, layout.size)[moved:]
        self.evaluate(found[None])
        if found[LOG_PRIOR] > -np.inf:
            own[:] = found

    @contextmanager
    def pilots(self) -> Iterator[Pilots]:
        """Run chains beside this one, whose evaluations count as its own."""
        with Run(self.problem, random_seed=self.rng) as run, np.errstate(all="ignore"):
            yield (pilots := Pilots(run, SEARCH_COST * self.tune_draws, strict=False))
        self.sampler.tally[:] += pilots.tally

    def use(self, spec: KernelSpec) -> None:
        old, self.sampler = self.sampler, Sampler(self.problem.target, spec, self.rng)
        for name in ("states", "slot", "tally"):
            getattr(self.sampler, name)[:] = getattr(old, name)

    def evaluate(self, states: np.ndarray) -> None:
        """Evaluate rows of states in place, without their gradients."""
        evaluate_states(self.sampler, states, NO_ROWS)

    @property
    def search_starts(self) -> int:
        """How many starts the tuning draws can pay for. Other steps' variables allow just one."""
        return 1 if self.has_company else min(1 + self.tune_draws // DRAWS_PER_START, MOST_STARTS)

    def point(self) -> np.ndarray:
        return points(self.sampler.state(), self.problem.layout.size).copy()

    @property
    def spec(self) -> KernelSpec:
        """The sampler's kernel, as adapted so far."""
        return KernelSpec(*(getattr(self.sampler, name) for name in KernelSpec._fields))

    # What PyMC calls.

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._reset(tune)
        self._load()
        self.problem.records.publish(None, self.has_company)

    def stop_tuning(self) -> None:
        if self.tune and self._sent:
            self.kernel = refit_moves(self.kernel, self._trace([]))
            self._ends, self.adaptation = [], 0.0
            self.rebuild()
        self.tune, self._window = False, []

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        if not self._sent:
            self._start(point)
        elif (received := [point[name].tobytes() for name in self._names]) != self._sent:
            self._receive(point, received)
        stats = self.advance()
        if self.tune and self._ends:
            self._observe()
        self.iteration += 1
        state, point = self.sampler.state(), dict(point)
        for name, place, shape, dtype in self._moved:
            point[name] = state[place].reshape(shape).astype(dtype)
        for name, chart in self.problem.layout.charts.items():
            point[name] = chart.outward(point[name]).astype(point[name].dtype, copy=False)
        self._sent = [point[name].tobytes() for name in self._names]
        tally = self.sampler.tally.tolist()
        stats["n_evaluations"], stats["n_failures"] = tally[EVALUATIONS], tally[FAILURES]
        self.sampler.tally.fill(0)
        if (records := self.problem.records).entries:
            known = state[records.span].copy()
            records.publish(known, self.has_company)
            stats["n_evaluations"] = SolveTransfer(records.counts.solves, self._token, known)
            stats["n_failures"] += records.counts.retries
            records.counts.solves = records.counts.retries = 0
        return point, [stats]

    @property
    def chain(self) -> dict[str, Any]:
        """All that the step knows of its chain, for `sampling_state`."""
        saved = {name: getattr(self, name) for name in _BOOKKEEPING}
        if self._sent:
            saved |= {name: getattr(self, name) for name in self.chain_attributes}
            saved["kernel"] = vars(self.kernel.but(structure=None))
            saved["sampler"] = to_arrays(self.spec), [getattr(self.sampler, x) for x in _CARRIED]
        return saved

    @chain.setter
    def chain(self, saved: dict[str, Any]) -> None:
        if "sampler" in saved:
            self._load()
            spec, carried = saved.pop("sampler")
            self.sampler = Sampler(self.problem.target, from_arrays(KernelSpec, spec), self.rng)
            for name, values in zip(_CARRIED, carried, strict=True):
                getattr(self.sampler, name)[:] = values
            saved["kernel"] = Kernel(**saved["kernel"]).but(structure=self.structure)
        self.__dict__.update(saved)

    def _progressbar_config(self, n_chains: int = 1) -> tuple[list[Any], dict[str, list[int]]]:
        columns = [
            TextColumn(f"{{task.fields[{name}]:{style}}}", table_column=Column(heading, ratio=1))
            for name, (heading, style) in self.progress_stats.items()
        ]
        return columns, {name: [0] * n_chains for name in self.progress_stats}

    def _make_progressbar_update_functions(self) -> tuple[Callable[[Any], dict[str, Any]]]:
        return (lambda stats: {name: stats[name] for name in self.progress_stats},)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the machine code, which belongs to this process."""
        dropped = ("sampler", "problem", "structure", "_starts", *self.chain_attributes)
        kept = {name: value for name, value in self.__dict__.items() if name not in dropped}
        return kept | {"_sent": []}

    @classmethod
    def check_call(cls, more: tuple[Any, ...], options: Mapping[str, Any]) -> None:
        """Python would blame a base class for a wrong argument, and not list the right ones."""
        signatures = (inspect.signature(base.__init__) for base in cls.__mro__)  # type: ignore[misc]
        known = [
            name
            for signature in signatures
            for name, parameter in signature.parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY
        ]
        wrong = ["a second positional argument"] * bool(more)
        if wrong := wrong + [f"`{name}`" for name in options if name not in known]:
            raise InvalidInputError(
                f"{cls.__name__} does not take {' or '.join(wrong)}. It takes `vars`, and then the "
                f"keywords {', '.join(f'`{name}`' for name in dict.fromkeys(known))}."
            )

    @classmethod
    def own_values(cls, model: Any, given: Any) -> list[Any]:
        """Return the value variables to move, in the model's order."""
        usable = model.value_vars if cls.moves_discrete else model.continuous_value_vars
        if given is None:
            if not usable:
                raise ModelError(f"{cls.__name__} needs a continuous variable. Use another step.")
            return list(usable)
        listed = list(given) if isinstance(given, list | tuple | set) else [given]
        named = [model.named_vars.get(x, x) if isinstance(x, str) else x for x in listed]
        known = [*model.free_RVs, *model.value_vars]
        strangers = [x for x in named if not any(x is variable for variable in known)]
        if strangers or not named:
            raise InvalidInputError(
                f"`vars` must list free variables of the model, unlike {strangers or given}."
            )
        values = get_value_vars_from_user_vars(named, model)
        for value in values:
            if value not in usable:
                raise ModelError(
                    f"{cls.__name__} moves continuous variables, and {value.name!r} is discrete. "
                    "Leave it out of `vars`, and PyMC will give it a step of its own."
                )
        return [value for value in usable if value in values]

    def _reset(self, tune: int) -> None:
        self.tune, self.tune_draws, self.iteration = tune > 0, tune, 0
        self._ends = [int(WINDOWED_SHARE * tune)] * (WINDOWED_SHARE * tune >= SHORTEST_WINDOW)
        while self._ends and self._ends[0] >= 2 * FIRST_WINDOW:
            self._ends.insert(0, self._ends[0] // 2)
        self._window, self._sent = [], []

    def _load(self) -> None:
        problem = self.read()
        RECIPIENTS[self._token] = problem.records
        if problem is getattr(self, "problem", None):
            return
        self.sampler = idle_sampler(problem, rng=self.rng)
        self._record = np.empty((1, problem.target.state_size))
        self._names = list(problem.layout.fields)
        self._places = [
            slice(POINT + x.start, POINT + x.stop) for x in problem.layout.slices.values()
        ]
        self._moved = [
            (field.name, place, field.shape, np.dtype(field.dtype))
            for field, place in zip(problem.layout, self._places[: len(self.vars)], strict=False)
        ]
        self.problem, self.has_company = problem, len(self.vars) < len(self._names)
        try:
            self.prepare()
        except BaseException:
            del self.problem
            raise

    def _start(self, point: Point) -> None:
        if not hasattr(self, "problem"):
            self._load()
        layout = self.problem.layout
        self.sampler = idle_sampler(self.problem, rng=self.rng)
        self.problem.records.counts.solves = self.problem.records.counts.retries = 0
        state, flat = self.sampler.state(), layout.flatten(point)
        state[POINT : POINT + layout.size] = flat
        self.evaluate(state[None])
        if state[LOG_PRIOR] == -np.inf:
            raise no_density_error(self.model, layout, flat, "at the start of the chain")
        self.begin()
        self.rebuild()

    def _receive(self, point: Point, received: list[bytes]) -> None:
        state = self.sampler.state()
        for name, place, new, old in zip(
            self._names, self._places, received, self._sent, strict=True
        ):
            if new != old:
                state[place] = np.ravel(self.problem.layout.inward(name, point[name]))
        self.condition()

    def _observe(self) -> None:
        state, left = self.sampler.state(), self._ends[0] - self.iteration - 1
        if left % (1 + self._ends[0] * len(state) // MOST_WINDOW_VALUES) == 0:
            self._window.append(state.copy())
        if left == 0:
            trace, self._window, self._ends = self._trace(self._window), [], self._ends[1:]
            self.adaptation = min(FASTEST_ADAPTATION, 2 / math.sqrt(self.iteration + 1))
            with np.errstate(all="ignore"):
                self.adapt(trace)
            self.rebuild()

    def _trace(self, states: list[np.ndarray]) -> Trace:
        return Trace(*(x[None] for x in Trace.of(self.sampler, np.array(states))))
