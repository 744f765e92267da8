"""What a plan means, in Python's unbounded integers. It shares no code with the simulator."""

import itertools

import numpy as np

from secinfer.plan import program


def run(plan, weights, sample):
    """One sample's outputs, or None if it leaves its range. Every width in the plan is checked."""
    values = [np.array(x.tolist(), dtype=object) for x in sample]
    weights = {name: np.array(weight.tolist(), dtype=object) for name, weight in weights.items()}
    for step in plan.steps[len(sample) :]:
        value = evaluate(step, [values[source] for source in step.sources], weights, plan)
        if value is None:
            return None
        assert all(step.low <= v < step.low + 2**step.bits for v in value), step.where
        values.append(np.array(list(value), dtype=object))
    return [values[output].tolist() for output in plan.outputs]


def evaluate(step, sources, weights, plan):
    joined = np.append(np.concatenate(sources), 0)
    match step:
        case program.Linear():
            return (
                convolve(step.geometry, sources[0], weights[step.weight]) + weights.get(step.bias, 0)
            ).ravel()
        case program.Add():
            bias = np.resize(weights[step.bias], step.size) if step.bias else 0
            return sum(c * x for c, x in zip(step.coefficients, sources, strict=True)) + bias
        case program.Gather():
            return joined[step.index.numpy()].sum(0)
        case program.NotNegative():
            return [int(x >= 0) for x in sources[0]]
        case program.Product():
            return sources[0] * sources[1]
        case program.MatrixProduct():
            left = sources[0].reshape(step.matrices, step.rows, step.depth, 1)
            return (left * sources[1].reshape(step.matrices, 1, step.depth, step.columns)).sum(2).ravel()
        case program.Lookup():
            return [
                row[x - plan.steps[step.sources[0]].low] for row in step.table.tolist() for x in sources[0]
            ]
        case program.Max():
            return joined[step.index.numpy()].max(0)
        case program.Argmax():
            columns = zip(joined[step.index.numpy()].T, step.labels.T.tolist(), strict=True)
            return [min(zip(-values, labels, strict=True))[1] for values, labels in columns]
        case program.Rescale():
            y = (2 * sources[0] + 2**step.shift) // 2 ** (step.shift + 1)
            if any(not -(2 ** (step.kept - 1)) <= v < 2 ** (step.kept - 1) for v in y):
                return None
            return np.maximum(y, 0) if step.rectify else y


def convolve(g, x, weight):
    x = x.reshape(g.height, g.width, g.groups, 1, -1)
    weight = weight.reshape(g.groups, -1, *g.weight_shape[1:])
    out = np.zeros((g.out_height, g.out_width, g.out_channels), dtype=object)
    for row, column, i, j in itertools.product(*map(range, (g.out_height, g.out_width, *g.kernel))):
        down = row * g.stride[0] + i * g.dilation[0] - g.padding[0]
        across = column * g.stride[1] + j * g.dilation[1] - g.padding[1]
        if 0 <= down < g.height and 0 <= across < g.width:
            out[row, column] += (x[down, across] * weight[:, :, i, j]).sum(-1).ravel()
    return out
