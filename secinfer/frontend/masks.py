"""Finds the masks in a softmax's scores.

Models hide a score by adding minus infinity, or nearly that, which no ring can hold. So the sum is taken
apart again, into the finite scores and a count of how often each was hidden.
"""

import math

import torch

from secinfer.frontend import affine, logic
from secinfer.frontend.builder import Builder, Masked, View
from secinfer.frontend.graph import Add, Gather


def split(builder: Builder, scores: View, negated: bool = False) -> Masked | None:
    """None if no mask went into the scores. If `negated`, they are yet to be subtracted."""
    sources = scores.sources()
    for source in sources:
        if (source, negated) not in builder.masks:
            builder.masks[source, negated] = _split_node(builder, source, negated)
    parts = {source: part for source in sources if (part := builder.masks[source, negated])}
    if not parts:
        return None
    plain = {source: View.zeros([builder.node(source).size]) for source in sources}
    finite = scores.redirected({source: part.finite for source, part in parts.items()})
    hidden = scores.redirected(plain | {source: part.hidden for source, part in parts.items()})
    fills = {part.fill for part in parts.values()}
    return Masked(finite, hidden, fills.pop() if len(fills) == 1 else math.nan)


def _split_node(builder: Builder, at: int, negated: bool) -> Masked | None:
    node = builder.node(at)
    if isinstance(node, Gather) and len(node.index) == 1 and node.factor == 1:
        joined = torch.cat([*(builder.flat(source).addresses for source in node.sources), torch.tensor([0])])
        return split(builder, View(joined[node.index[0].long()]), negated)
    return _split_sum(builder, node, negated) if isinstance(node, Add) else None


def _split_sum(builder: Builder, node: Add, negated: bool) -> Masked | None:
    sign = -1 if negated else 1
    finite, hidden, fills = [], [], []
    for source, coefficient in zip(node.sources, node.coefficients, strict=True):
        term = builder.flat(builder.node(source).sources[1] if source in builder.masked_gates else source)
        part: Masked | None
        if logic.hides(sign * coefficient):
            term, part = View.zeros(term.shape), Masked(term, _positive(builder, term), sign * coefficient)
        elif part := split(builder, term, negated != (coefficient < 0)):
            term = part.finite
        finite.append(term)
        if part:
            hidden.append(part.hidden)
            fills.append(part.fill)
    bias = node.bias
    # Whether a weight is that huge is a matter of its width, which is public.
    if bias is not None and (huge := sign * bias <= logic.HIDING).any():
        rows = affine.as_view(builder, huge).addresses.repeat(node.size // len(bias))
        hidden.append(View(rows))
        fills.append(-math.inf if bias.isinf().any() else logic.HIDING)
        bias = bias.masked_fill(huge, 0)
    if not hidden:
        return None
    total = builder.combine(finite, node.coefficients)
    if bias is not None and not (node.public and not bias.any()):
        total = affine.add(builder, View(total.addresses.reshape(-1, len(bias))), bias)
    fill = fills[0] if len(fills) == 1 or set(fills) == {-math.inf} else math.nan
    return Masked(View(total.addresses.flatten()), builder.combine(hidden, [1] * len(hidden)), fill)


def _positive(builder: Builder, factor: View) -> View:
    """A Boolean for a factor of the huge number. A negative one would not hide, so it is out of range."""
    if builder.holds_booleans(factor):
        return factor
    checked = builder.function(factor, lambda x: (x > 0).to(x.dtype).where(x >= 0, torch.nan))
    return logic.at_least(builder, checked, 0.5)
