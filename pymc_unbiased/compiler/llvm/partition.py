"""The rewrite that replaces as much of a graph as it can by fused code."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph, SymbolicOp
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter, get_active_mode
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot

from pymc_unbiased.compiler.llvm.arrays import View, allocate, copy
from pymc_unbiased.compiler.llvm.emitter import Emitter
from pymc_unbiased.compiler.llvm.expressions import Shape, UnsupportedError
from pymc_unbiased.compiler.llvm.fused import ENTRY_POINT, FusedOp, Signature
from pymc_unbiased.compiler.llvm.operations import Translator, is_dense, view_of_constant

# After PyTensor has simplified and stabilised a graph, and before it fuses or overwrites.
POSITION = 47
# A stage with none of these only moves data, which PyTensor often does without a copy.
_ARITHMETIC = (Elemwise, CAReduce, Dot, CumOp, Scan, OpFromGraph, Blockwise)


@dataclass
class Stage:
    """Nodes that can run as one function, since no path between them leaves it."""

    nodes: dict[Apply, None] = field(default_factory=dict)
    inputs: dict[Variable, View] = field(default_factory=dict)
    results: dict[Variable, View] = field(default_factory=dict)

    def is_worthwhile(self, is_whole_graph: bool) -> bool:
        """Between its own operations PyTensor passes single numbers faster than fused code can."""
        arithmetic = [node for node in self.nodes if isinstance(node.op, _ARITHMETIC)]
        return any(is_whole_graph or any(x.ndim for x in node.inputs) for node in arithmetic)


class FusingRewriter(GraphRewriter):
    def apply(self, fgraph: FunctionGraph) -> None:
        # Fused code would run both branches of a lazy conditional.
        if any(isinstance(node.op, IfElse) for node in fgraph.apply_nodes):
            return
        partition = Partition(translator_for(get_active_mode(fgraph)))
        for node in fgraph.toposort():
            partition.add(node)
        for variable, view in partition.constants.items():
            if variable in fgraph.variables and is_dense(variable):
                fgraph.replace(variable, pt.constant(view.value(), dtype=view.dtype), "fusion")
        # Last first, so that each stage's inputs are still in the graph.
        for _, stage in sorted(partition.stages.items(), reverse=True):
            if stage.is_worthwhile(partition.is_whole):
                with suppress(UnsupportedError):
                    _replace(fgraph, stage)


class Partition:
    """Takes nodes in topological order, and puts each in the first stage that can have it."""

    def __init__(self, translator: Translator) -> None:
        self.stages: dict[int, Stage] = defaultdict(Stage)
        self.constants: dict[Variable, View] = {}
        self.is_whole = True
        self._translator = translator
        self._first_stage: dict[Variable, int] = defaultdict(int)
        self._translated: set[Variable] = set()
        self._shapes: dict[Variable, Shape] = {}

    def add(self, node: Apply) -> None:
        number = max((self._first_stage[variable] for variable in node.inputs), default=0)
        stage = self.stages[number]
        try:
            inputs = [self._view(variable, stage) for variable in node.inputs]
            results = self._translator.node(node, inputs)
        except UnsupportedError:
            self._leave(node)
            return
        for variable, view in zip(node.outputs, results, strict=True):
            self._shapes[variable] = view.shape
            # A broadcast constant is not written out.
            if view.is_constant and np.prod(view.shape) <= view.memory.size:
                self.constants[variable] = view
            else:
                stage.nodes[node], stage.results[variable] = None, view
                self._first_stage[variable] = number
                self._translated.add(variable)

    def _leave(self, node: Apply) -> None:
        self.is_whole = False
        after = max(
            (self._first_stage[v] + (v in self._translated) for v in node.inputs), default=0
        )
        self._first_stage |= dict.fromkeys(node.outputs, after)
        # Failing to infer a shape only leaves more to PyTensor, whatever the reason.
        with suppress(Exception):
            known = {v: self._view(v, Stage()) for v in node.inputs if is_dense(v)}
            shapes = [
                tuple(pt.constant(n, dtype="int64") for n in known[v].shape) if v in known else None
                for v in node.inputs
            ]
            for variable, shape in zip(
                node.outputs, node.op.infer_shape(node, shapes), strict=True
            ):
                lengths = self._translator.graph([pt.as_tensor(n) for n in shape], known)
                self._shapes[variable] = tuple(int(n.value()) for n in lengths)

    def _view(self, variable: Variable, stage: Stage) -> View:
        if isinstance(variable, Constant):
            return view_of_constant(variable)
        for views in (self.constants, stage.results, stage.inputs):
            if variable in views:
                return views[variable]
        if not is_dense(variable):
            raise UnsupportedError
        if None in (shape := self._shapes.get(variable, variable.type.shape)):
            raise UnsupportedError
        return stage.inputs.setdefault(variable, allocate(shape, variable.dtype, c_order=True))


def translator_for(mode: Any) -> Translator:
    return Translator(cache(partial(_inner_graph, mode)))


def _inner_graph(mode: Any, op: Any) -> FunctionGraph:
    query = mode.provided_optimizer.excluding(*mode.linker.incompatible_rewrites)
    if isinstance(op, SymbolicOp):  # It would be recognised inside itself, without end.
        query = query.excluding("symbolic_op_recognition")
    query.position_cutoff = POSITION
    inner = op.fgraph.unfreeze()
    mode.optdb.query(query).rewrite(inner)
    return inner


def _replace(fgraph: FunctionGraph, stage: Stage) -> None:
    outputs = {
        variable: copy(view, c_order=True)
        for variable, view in stage.results.items()
        if any(client not in stage.nodes for client, _ in fgraph.clients.get(variable, ()))
    }
    if not outputs:
        return
    variables = {view.memory: variable for variable, view in stage.inputs.items()}
    emitter = Emitter(list(variables), [x.memory for x in outputs.values()], len(stage.nodes))
    inputs = [variables[m] if m in variables else pt.constant(m.data) for m in emitter.sources]
    shapes = [stage.inputs[v].shape if v in stage.inputs else v.type.shape for v in inputs]
    signature = Signature(
        emitter.module(ENTRY_POINT),
        tuple((variable.dtype, shape) for variable, shape in zip(inputs, shapes, strict=True)),
        tuple((view.dtype, view.shape) for view in outputs.values()),
        emitter.workspace,
        emitter.code.work,
    )
    node = FusedOp(signature, tuple(variable.type for variable in outputs)).make_node(*inputs)
    for old, new in zip(outputs, node.outputs, strict=True):
        fgraph.replace(old, new, "fusion")
