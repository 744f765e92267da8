"""Quad's messages: Trio's, with a fourth party that checks each one.

P3 knows the masks, as P0 does, and sends nothing. It learns a shadow p + m of each factor p that P1 and P2
hold, where the others know m. So P3 and P0 hold a second sharing of every sum of products, from which P3
works out what P1's and P2's swap must add up to. Each message is checked by two parties, neither of them its
sender.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from secinfer.backends.mpc.formats import KNOWERS, P0, P1, P2, P3, Form
from secinfer.backends.mpc.primitives import Element, Group, Primitives, secret
from secinfer.backends.mpc.script.values import Bit, Value, Word
from secinfer.ops.stage import Opcode

ALL_BUT_P3 = (P0, P1, P2)
_LAST_ROUND = 1 << 16  # nobody waits for P3, so it does a whole script in one pass


class QuadPrimitives(Primitives):
    start: ClassVar[Mapping[int, int]] = {P0: 0, P1: 1, P2: 1, P3: _LAST_ROUND}
    dealers: ClassVar[Group] = (P0, P3)

    def __init__(self, word_bits: int) -> None:
        super().__init__(word_bits)
        self._shadows: dict[tuple[Value, int], Any] = {}
        self._now = 0  # the round of the sum in hand: its checks wait for it, so that less is carried

    def open(self, words: Mapping[int, Word], form: Form, bits: int) -> tuple[Word, Word]:
        # One more bit, as in a SUM: the check needs the whole shares, and halving comes after it.
        script, wide = self.script, bits + 1
        (sent1, pad1), (sent2, pad2) = self._cross(Word, words, wide)
        twice, mask = sent1 + sent2, pad1 + pad2
        # 3 is odd, so an error in any one of the three messages shows.
        seen, expected = 3 * sent1 + sent2, 3 * pad1 + pad2
        if form is Form.FACTOR:
            expected += 2 * words[P3]
        else:
            pad = script.random(Word, ALL_BUT_P3)
            padded = words[P0] + pad
            sent = script.send(padded, P0, P3, wide)
            twice, mask = twice + 2 * pad, mask + 2 * script.either({P0: padded, P3: sent}, wide)
            seen, expected = seen + 3 * pad, expected + words[P3] + 3 * sent
        self._check_swap(sent1, sent2, seen, expected, wide)
        return twice.field(1, bits), mask.field(1, bits)

    def factor(self, known: Word, mask: Word, bits: int) -> dict[int, Word]:
        self._now = known.ready[P1]
        (l1, l2), (shadow, m) = self.deal(mask, bits), self._shadow(known, bits)
        shift = 2 * (m - l1)
        return {P0: shift + mask, P1: shift + known, P2: known - 2 * (m + l2), P3: 2 * (shadow - l1) - mask}

    def sum_products(
        self, kind: type[Element], products: Sequence[tuple[Element | int, Element | int]], bits: int
    ) -> tuple[Element | int, Element | int]:
        """What P1 and P2 both know stays out of the swap, and so needs no shadow."""
        known, mask = super().sum_products(
            kind, [(p, q) for p, q in products if not isinstance(q, int)], bits
        )
        for p, q in products:
            if isinstance(q, int):
                known += p * q
        return known, mask

    def split(
        self, kind: type[Element], products: Sequence[tuple[Element | int, Element | int]], bits: int
    ) -> dict[int, Element | int]:
        """P3's share less P0's is the same sum."""
        self._now = max((p.ready[P1] for p, _ in products if not isinstance(p, int)), default=0)
        shares = {**super().split(kind, products, bits), P0: 0, P3: 0}
        for known, dealers in products:
            shadow, m = (known, 0) if isinstance(known, int) else self._shadow(known, bits)
            shares[P3] += shadow * dealers
            shares[P0] += m * dealers
        return shares

    def swap(
        self, kind: type[Element], split: Mapping[int, Element | int], bits: int
    ) -> tuple[Element | int, Element | int]:
        (sent1, pad1), (sent2, pad2) = self._cross(kind, split, bits)
        known, mask, pad = sent1 + sent2, pad1 + pad2, self.script.random(kind, ALL_BUT_P3)
        sent = self.script.send(secret(pad + split[P0]), P0, P3, bits)
        self._check_swap(sent1, sent2, secret(known - pad), secret(mask + split[P3] - sent), bits)
        return known, mask

    def deal(self, value: Element, bits: int) -> tuple[Element, Element]:
        fresh = (value, bits) not in self._dealt
        share1, share2 = super().deal(value, bits)
        if fresh:
            self.script.check(share2, {P2: share2, P3: share2.operands[0]}, bits, after=self._now)
        return share1, share2

    def _check_swap(self, sent1: Value, sent2: Value, seen: Value, expected: Value, bits: int) -> None:
        """P2's check also covers what P0 sent P3."""
        for message, receiver in zip((sent2, sent1), KNOWERS, strict=True):
            self.script.check(message, {receiver: seen, P3: expected}, bits)

    def _shadow(self, known: Element, bits: int) -> tuple[Element, Element]:
        """P3's known + m, and m."""
        if isinstance(known, Bit) and known.opcode is Opcode.NOT and isinstance(known.operands[0], Bit):
            plain, pad = self._shadow(known.operands[0], bits)
            return ~plain, pad
        if (known, bits) not in self._shadows:
            m = self.script.random(type(known), ALL_BUT_P3)
            padded = secret(m + known)
            # Bits are cheap to carry, so theirs all go in one message, and P3 is woken less often.
            leaves = _LAST_ROUND - 1 if isinstance(known, Bit) else self._now
            sent = self.script.send(padded, P1, P3, bits, after=leaves)
            self.script.check(sent, {P2: padded, P3: sent}, bits, after=self._now)
            self._shadows[known, bits] = sent, m
        shadow: tuple[Element, Element] = self._shadows[known, bits]
        return shadow
