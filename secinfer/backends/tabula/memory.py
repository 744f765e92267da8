"""Predicts the memory of Tabula's parties, from the circuit."""

from collections import Counter

from secinfer.backends import footprint
from secinfer.backends.prediction import Memory, Place
from secinfer.backends.tabula import linear
from secinfer.backends.tabula.circuit import Circuit
from secinfer.net.meter import BEGIN, END
from secinfer.plan.program import Rescale

_SEAL_BYTES = 60 << 20  # of its contexts
_POOLED = 0.65  # of what the encryption needs at most stays in SEAL's pools and in the heaps
_TEMPORARIES = 6  # words for each element of a gadget that is in use


def predict(circuit: Circuit, samples: int, schedule: linear.Schedule | None) -> Memory:
    """With no `schedule`, a dealer makes the material."""
    plan, words = circuit.plan, [ring.itemsize for ring in circuit.rings]
    weights = footprint.weight_bytes(plan, words, circuit.widths)
    held = weights.laid_out + weights.loading
    if schedule:
        held += _SEAL_BYTES * bool(circuit.layers)
    else:  # the client and the dealer have a share each
        held += 2 * (weights.laid_out + sum(weights.plain))

    # Each layer's material is made first, and waits for its turn. The residues wait for the end.
    layers = {at: masks + 2 * shares for at in circuit.layers for masks, shares in [circuit.layer_bytes(at)]}
    waiting, gadgets = samples * sum(layers.values()), Counter[Place]()
    for gadget, at in circuit.step_of.items():
        count = samples * gadget.size
        making = gadget.working_bytes(max(gadget.parts(samples)), alone=not schedule)
        using = 2 * count * _TEMPORARIES * words[max(at, -1)]
        gadgets[at] = max(gadgets[at], 2 * count * gadget.element_bytes + making + using)
    working = {BEGIN: waiting}
    for at, live in enumerate(footprint.live_bytes(plan, words)):
        step = plan.steps[at]
        waiting += 2 * samples * step.size * words[at] * (isinstance(step, Rescale) and step.checked)
        working[at] = waiting + 2 * samples * live + gadgets[at]
        waiting -= samples * layers.get(at, 0)
    working[END] = waiting + gadgets[END]
    pooled = round(_POOLED * schedule.memory()) if schedule and circuit.layers else 0
    return Memory(round(footprint.START_BYTES + held), {at: pooled + size for at, size in working.items()})
