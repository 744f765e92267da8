"""The kernel for gates on residues makes the CPU's very bytes, and the tensor cores give the CPU's digits."""

from types import SimpleNamespace

import pytest
import torch

from secinfer.backends.garbled.residues import labels, steps
from secinfer.backends.garbled.residues.base import Base, base_for
from secinfer.backends.garbled.residues.steps import Gives, Held
from secinfer.ops import residues
from secinfer.ops.devices import CPU
from tests.residues.layer import GarbledLayer, Secrets, bits_of
from tests.residues.test_labels import BASE, GEOMETRIES, numbers

WIDE = Base([2, 5, 31])
INDEX = (numbers(3, 37) % 301 - 1).int()
CASES = {
    "one-step rescale": (
        steps.rescale(Held(9, True, base_for(9, 2), 2), 9, 2, 5, True, Gives(WIDE, True)),
        base_for(9, 2),
        None,
    ),
    "relu": (steps.relu(WIDE), WIDE, None),
    "select": (steps.select(WIDE), WIDE, None),
    "largest": (steps.largest(Held(7, True, WIDE), 3, Gives(WIDE)), WIDE, INDEX),
}


@pytest.mark.parametrize(("program", "base", "index"), CASES.values(), ids=CASES)
def test_tables_and_labels_equal_the_cpus(gpu, monkeypatch, program, base, index):
    x = numbers(300) % 128 - 64
    twin = GarbledLayer(program, base, [x, -x], bits_of(x, 2), index)

    def on_device(offsets, functions, gates, *rest):
        moved = [x.to(gpu.device) if isinstance(x, torch.Tensor) else x for x in (offsets, *rest)]
        gpu.ops.residue_gates(moved[0], functions, gates, *moved[1:])
        for own, theirs in zip(rest, moved[1:], strict=True):
            if isinstance(own, torch.Tensor):
                own.copy_(theirs)

    monkeypatch.setattr(
        residues, "kernels", SimpleNamespace(residue_gates=SimpleNamespace(default=on_device))
    )
    layer = GarbledLayer(program, base, [x, -x], bits_of(x, 2), index)
    assert torch.equal(layer.table, twin.table)
    for ours, theirs in ((layer.zeros_out, twin.zeros_out), (layer.labels_out, twin.labels_out)):
        assert torch.equal(ours.wires, theirs.wires)
        assert torch.equal(ours.residues, theirs.residues)


@pytest.mark.parametrize("g", GEOMETRIES.values(), ids=GEOMETRIES)
def test_free_steps_equal_the_cpus(card, g):
    secrets, weight, bias = Secrets(), numbers(*g.weight_shape), numbers(g.out_channels)
    zeros, _ = secrets.residues(BASE, numbers(g.in_size))

    def run(device):
        y = labels.ResidueConvolution(g, weight, BASE, device)(zeros.to(device))
        labels.add_bias(y, bias, secrets.offsets.to(device), BASE)
        y = labels.gather([y], (INDEX % g.out_size).to(device), BASE)
        return labels.combine([y, y.flip(1)], (3, -1000), BASE).cpu()

    assert torch.equal(run(card.device), run(CPU))
