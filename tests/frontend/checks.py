"""Compares a traced graph with the float model."""

import torch

from secinfer.frontend import trace
from secinfer.frontend.evaluate import evaluate_graph


def traced(model, *args, **kwargs):
    return trace(model, args, kwargs, argmax=False)


def run(result, *args, **kwargs):
    assert result.signature.matches(args, kwargs)
    inputs = [rows.double() for rows in result.signature.flatten(args, kwargs)]
    return result.signature.unflatten(evaluate_graph(result.graph, inputs), "cpu")


def assert_same(result, model, *args, **kwargs):
    with torch.no_grad():
        torch.testing.assert_close(run(result, *args, **kwargs), model(*args, **kwargs), atol=1e-5, rtol=1e-5)


def kinds(result):
    return [type(node).__name__ for node in result.graph.nodes]
