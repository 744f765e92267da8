"""A damaged cluster file, or file of inputs, is refused in our own words or else read."""

import io
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_flatten

from secinfer.cli.arrays import read_calls
from secinfer.errors import FormatError
from secinfer.frontend.signature import BatchAxis, Slot, Structure
from secinfer.net.door import Address
from secinfer.runtime.cluster.config import Cluster, Ownership
from secinfer.runtime.cluster.keygen import make_cluster
from tests.fuzz.mutations import bounded, damage_bytes, draws

VALUES = ['""', '"\\u0000"', '"~nobody-at-all/x"', '"."', "-1", "1024", "nan", "true", "[]", "{}", "[" * 5000]


def test_cluster_files(tmp_path):
    servers = {"server0": Address("a.example", 1), "garbler": Address("b.example", 1)}
    owners = {"alice": Ownership(inputs=["x"], result=True)}
    path = make_cluster(tmp_path, "garbled", servers, model=tmp_path, owners=owners, digest="0" * 64)
    text, outcomes = path.read_text() + "[limits]\nsilence_seconds = 5\n", Counter()
    for draw in draws(400):
        line = draw.choice([line for line in text.splitlines() if " = " in line])
        changed = text.replace(line, f"{line.split()[0]} = {draw.choice(VALUES)}")
        path.write_bytes(draw.choice([changed.encode(), damage_bytes(draw, text.encode())]))
        try:
            with bounded():
                Cluster(path)
            outcomes["accepted"] += 1
        except FormatError:
            outcomes["refused"] += 1
    assert len(outcomes) == 2


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_arrays(tmp_path, save):
    slots, path, outcomes = (Slot((1, 3), torch.float32, BatchAxis(0)),), tmp_path / "inputs", Counter()
    save(whole := io.BytesIO(), np.arange(12.0).reshape(4, 3))
    for draw in draws(300):
        path.write_bytes(damage_bytes(draw, whole.getvalue()))
        try:
            with bounded():
                read_calls(path, Structure(tree_flatten((slots, {}))[1], slots), ["x"])
            outcomes["accepted"] += 1
        except (FormatError, ValueError) as error:
            outcomes["refused" if str(path) in str(error) else repr(error)] += 1
    assert outcomes.keys() == {"accepted", "refused"}
