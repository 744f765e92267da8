"""The compiler proves that the gates' source neither branches on a secret nor uses one as an address."""

from pathlib import Path

from tests.garbled.sources import changed_header, complaints, needs_compiler

GATES = Path(__file__).with_name("opaque_lanes.cpp")

pytestmark = needs_compiler


def test_the_gates_use_secrets_only_in_bitwise_operations():
    assert not complaints("-fsyntax-only", GATES)


def test_the_check_catches_a_branch_on_a_colour(tmp_path):
    masked = "(mask & if_set) ^ (~mask & if_clear)"
    branching = changed_header(tmp_path, "garbling/gates.h", masked, "mask ? if_set : if_clear")
    assert "bool" in complaints("-fsyntax-only", branching, GATES)
