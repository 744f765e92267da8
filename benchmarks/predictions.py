"""Predicted against measured bytes, rounds and peak memory. It fails on a miss.

Name backends or models to run only their rows. Each row runs in a fresh process that holds only the compiled
plan, its weights and the inputs. Its memory is the peak resident size less that at rest, without the pages of
code that it reads from files.
"""

import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

import secinfer
from benchmarks import models
from benchmarks.table import Table
from secinfer.backends.base import Backend
from secinfer.ops.heap import trim_heap
from secinfer.runtime import Cost, Session

TOLERANCE = 0.25


def images() -> Tensor:
    return models.cifar10("train_2000")[0][:16]


MODELS: dict[str, tuple[Callable[[], nn.Module], Callable[[], Tensor]]] = {
    "ResNet-20": (partial(models.trained_resnet, 20), images),
    "ResNet-32": (partial(models.trained_resnet, 32), images),
    "VGG-16": (models.vgg16, images),
    "ResNet-18": (models.trained_resnet18, partial(models.photos, every=250)),
    "BERT layer": (models.bert_layer, lambda: torch.randn(2, 128, 768, generator=torch.manual_seed(0))),
}

# The batches of each model. A negative one is prepared first.
ROWS: dict[str, dict[str, list[int]]] = {
    "trio": {
        "ResNet-20": [1, 16, 128, -32],
        "ResNet-32": [4, 64],
        "VGG-16": [1, 32],
        "ResNet-18": [1, 3],
        "BERT layer": [1, 2],
    },
    "quad": {
        "ResNet-20": [1, 64, -16],
        "ResNet-32": [16],
        "VGG-16": [8],
        "ResNet-18": [1],
        "BERT layer": [1],
    },
    "garbled": {"ResNet-20": [1, 3, -1], "ResNet-32": [2], "VGG-16": [1]},
    "tabula": {"ResNet-20": [1, -2], "ResNet-32": [3], "VGG-16": [1]},
}


def status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def measure(backend: Backend, file: Path, samples: int, prepared: bool) -> tuple[Cost, Cost, int]:
    """The offline cost, the online cost and the memory."""
    plan, weights, inputs = torch.load(file, weights_only=False)
    batch = [x[torch.arange(samples) % len(x)] for x in inputs]
    trim_heap()  # or the call would find freed memory that is resident already
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak again
    at_rest, session = status("RssAnon"), Session(backend)
    preparing = session.prepare(plan, weights, samples) if prepared else None
    _, run = session.run(plan, weights, batch)
    memory = status("VmHWM") - status("RssFile") - at_rest
    session.close()
    offline, online = (Cost(bytes=x.bytes, rounds=x.rounds) for x in (preparing or run.offline, run.online))
    return offline, online, memory


def fresh_processes() -> ProcessPoolExecutor:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["secinfer"])
    return ProcessPoolExecutor(1, context, max_tasks_per_child=1)


def compile_into(file: Path, model: str, name: str) -> Backend:
    build, data = MODELS[model]
    secure = secinfer.compile(build(), x := data(), backend=name)
    shape, program = secure.latest_plan()
    inputs = program.encoding.encode(shape.signature.flatten((x,), {}))
    torch.save((program.plan, program.weights, inputs), file)
    return secure.backend


def main(chosen: set[str]) -> int:
    backends, wanted = (chosen & {*names} or names for names in (ROWS, MODELS))
    table, misses = Table(), 0
    with tempfile.TemporaryDirectory() as folder, fresh_processes() as pool:
        file = Path(folder, "program.pt")
        for name, model in [(kind, model) for kind, rows in ROWS.items() for model in rows]:
            if name not in backends or model not in wanted:
                continue
            backend = compile_into(file, model, name)
            plan, *_ = torch.load(file, weights_only=False)
            for batch in ROWS[name][model]:
                samples, prepared = abs(batch), batch < 0
                predicted = backend.predict(plan, samples, prepared=prepared)
                offline, online, memory = pool.submit(measure, backend, file, samples, prepared).result()
                pairs = {
                    "offline bytes": (predicted.offline.bytes, offline.bytes),
                    "offline rounds": (predicted.offline.rounds, offline.rounds),
                    "online bytes": (predicted.online.bytes, online.bytes),
                    "online rounds": (predicted.online.rounds, online.rounds),
                }
                error = predicted.memory / memory - 1
                misses += abs(error) > TOLERANCE or any(ours != theirs for ours, theirs in pairs.values())
                table.row(
                    {
                        "backend": name,
                        "model": model,
                        "batch": f"{samples}{', prepared' * prepared}",
                        **{
                            key: f"{a:,} {'=' if a == b else 'MISSES'} {b:,}" for key, (a, b) in pairs.items()
                        },
                        "predicted MB": round(predicted.memory / 1e6),
                        "measured MB": round(memory / 1e6),
                        "error": f"{error:+.0%}",
                    }
                )
    return misses


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - {*ROWS, *MODELS}:
        sys.exit(f"Choose from {[*ROWS, *MODELS]}, not {sorted(unknown)}.")
    sys.exit(f"{misses} prediction(s) missed." if (misses := main(set(sys.argv[1:]))) else 0)
