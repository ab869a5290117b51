"""Order tasks into as few loops as their dependencies allow."""

from dataclasses import dataclass, field
from math import prod
from operator import attrgetter

from pymc_unbiased.compiler.llvm.arrays import Place, Task, Write, allocate
from pymc_unbiased.compiler.llvm.expressions import Expression, Shape, postorder


@dataclass
class Batch:
    """Tasks that share one loop, and the expressions that it evaluates, in order.

    An expression that a later loop needs too is saved, and that loop loads it.
    """

    loop: Shape
    tasks: list[Task]
    expressions: list[Expression] = field(default_factory=list)
    saved: dict[Expression, Place] = field(default_factory=dict)
    loaded: dict[Expression, Place] = field(default_factory=dict)

    @property
    def writes(self) -> list[Write]:
        return [task for task in self.tasks if isinstance(task, Write)]


def schedule(goals: list[Task]) -> list[Batch]:
    """Run the shortest ready loop first, so that the long ones gather the most work."""
    pending = sorted(postorder(goals, attrgetter("needs")), key=attrgetter("serial"))
    done: set[Task] = set()
    homes: dict[Expression, Batch] = {}
    batches = []
    while pending:
        ready = [task for task in pending if task.needs <= done]
        loop = min((task.loop for task in ready), key=prod)
        batches.append(Batch(loop, [task for task in ready if task.loop == loop]))
        _collect(batches[-1], homes)
        done.update(batches[-1].tasks)
        pending = [task for task in pending if task not in done]
    return batches


def _collect(batch: Batch, homes: dict[Expression, Batch]) -> None:
    roots = [task.value for task in batch.writes]
    batch.expressions = list(postorder(roots, lambda x: () if x in homes else x.arguments))
    for x in batch.expressions:
        if x not in homes:
            if x.arguments or (x.code == "load" and x.detail.lookup):
                homes[x] = batch
        elif x.loop:
            place = next(allocate(x.loop, x.dtype).places())
            batch.loaded[x] = homes[x].saved.setdefault(x, place)
