"""Holds a run of the protocol to the simulator, layer by layer.

It adds up the two parties' shares of each rescaled value, checks that this is a rounding that the plan
allows, and has the simulator go on from there. Everything else must then be equal, bit for bit.
"""

from collections import defaultdict
from unittest import mock

import torch

from secinfer.backends.tabula.walk import Walk
from secinfer.plan.program import Rescale
from secinfer.plan.simulator import Simulator


class Oracle(Simulator):
    """`errors` has each rescale's rounding errors in units, where the result was not a ReLU's zero."""

    def __init__(self, plan, weights, seen, widths, flagged):
        super().__init__(plan, weights)
        self._seen = {plan.steps[at]: (value, widths[at]) for at, value in seen.items()}
        self._flagged, self.piece = flagged, len(flagged)  # what was seen is of the whole batch
        self.may_flag, self.errors = torch.zeros_like(flagged), []

    def _evaluate(self, step, sources, out_of_range, dice):
        if not isinstance(step, Rescale):
            return super()._evaluate(step, sources, out_of_range, dice)
        x, (seen, width) = sources[0].long(), self._seen[step]
        down, up, limit = x >> step.shift, -(-x >> step.shift), 1 << step.kept - 1
        lowest, highest = (
            down - step.reach,
            up + max(step.reach - 1, 0),
        )  # what the sign and the check may see
        out_of_range |= ((lowest >= limit) | (highest < -limit)).any(1)
        self.may_flag |= ((highest >= limit) | (lowest < -limit)).any(1)

        def is_seen(y):
            return (seen - y) << 64 - width == 0

        passes = highest >= 0 if step.rectify else torch.ones_like(x, dtype=torch.bool)
        zeroed = is_seen(0) & (lowest < 0) & step.rectify
        assert (zeroed | passes & (is_seen(down) | is_seen(up)))[~self._flagged].all(), step.where
        y = torch.where(is_seen(down), down, up) * ~zeroed
        certain = (lowest >= 0) | (not step.rectify)
        self.errors.append((y - x.double() / 2**step.shift)[certain & ~self._flagged[:, None]])
        return y


def assert_conforms(session, plan, weights, inputs):
    """The result, the cost and the oracle. The parties must be threads."""
    shares, evaluate = defaultdict(lambda: defaultdict(list)), Walk._evaluate

    def spy(walk, at, sources):
        y = evaluate(walk, at, sources)
        if isinstance(plan.steps[at], Rescale):
            shares[at][walk._party.one].append(y.reshape(len(sources[0]), -1).long().cpu())
        return y

    with mock.patch.object(Walk, "_evaluate", spy):
        result, run = session.run(plan, weights, inputs)
    seen = {at: sum(map(torch.cat, pieces.values())) for at, pieces in shares.items()}
    oracle = Oracle(plan, weights, seen, session.backend.circuit(plan).widths, result.out_of_range)
    expected = oracle(inputs)
    assert not (expected.out_of_range & ~result.out_of_range).any(), "an overflow was missed"
    assert not (result.out_of_range & ~oracle.may_flag).any(), "a sample in range was flagged"
    for output, wanted in zip(result.outputs, expected.outputs, strict=True):
        assert torch.equal(output, wanted.masked_fill(result.out_of_range[:, None], 0))
    return result, run, oracle
