"""Which series of reruns count as a steady change, and which as a race."""

import math
from itertools import cycle
from types import SimpleNamespace

import pytest
from lossgap.diffing.strays import strays_of
from lossgap.traces.schema import LOSS, Step, Trace

NAN = math.nan


def trace(loss):
    return Trace(steps=[Step(step=1, metrics={LOSS: loss})])


@pytest.mark.parametrize(
    ("base", "head", "reruns", "straying"),
    [
        ([1], [2], 1, None),
        # Kernels that do not repeat their bits.
        ([1, 1.01], [2, 1.99], 1, None),
        ([1, 1.2], [2, 1.8], 10, None),
        ([NAN], [1], 4, None),
        # A race that always strikes, on one side and on both.
        ([1], [2, 3, NAN], 10, None),
        ([NAN, NAN, NAN, 5], [1, 1, NAN, 9], 3, (True, True)),
        ([1], [2, 1], 10, (False, True)),
        ([2, 1], [1], 10, (True, False)),
        ([1, 1, 1, 7], [2, 1], 3, (True, True)),
    ],
)
def test_a_change_is_steady_unless_chance_explains_it(base, head, reruns, straying):
    runs, made = zip(cycle(base), cycle(head)), []

    def again():
        made.append(losses := next(runs))
        sides = (SimpleNamespace(trace=trace(loss)) for loss in losses)
        return SimpleNamespace(base=next(sides), head=next(sides))

    first = again()
    result = SimpleNamespace(base=first.base.trace, head=first.head.trace)
    strays = strays_of(SimpleNamespace(again=again), result)
    assert (len(made) - 1, strays and (strays.on_base, strays.on_head)) == (reruns, straying)
