"""Trio's messages: one from the dealer for each of its factors, and one each way between P1 and P2."""

from collections.abc import Mapping
from typing import ClassVar

from secinfer.backends.mpc.formats import P0, P1, P2, Form
from secinfer.backends.mpc.primitives import Group, Primitives, secret
from secinfer.backends.mpc.script.values import Word


class TrioPrimitives(Primitives):
    start: ClassVar[Mapping[int, int]] = {P0: 0, P1: 1, P2: 1}
    dealers: ClassVar[Group] = (P0,)

    def open(self, words: Mapping[int, Word], form: Form, bits: int) -> tuple[Word, Word]:
        # The two have the same parity, so halving one down and the other up halves their sum.
        halves = {P1: words[P1].field(1, bits), P2: (words[P2] + 1).field(1, bits)}
        known, mask = self.swap(Word, halves, bits)
        return secret(known).field(0, bits), secret(mask + words[P0] if form is Form.SUM else mask)

    def factor(self, known: Word, mask: Word, bits: int) -> dict[int, Word]:
        l1, l2 = self.deal(mask, bits)
        return {P0: mask + l1 * -2, P1: known + l1 * -2, P2: known + l2 * -2}
