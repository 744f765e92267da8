"""Unmodified models of many families on Trio, at default settings.

python -m benchmarks.families                 the BERT layer's speed beside SPU's
python -m benchmarks.families NAME ...        error against float, for any of `CASES`, or "all"

`--inputs N` tests on fewer inputs. The trained models come from Hugging Face, and take minutes each.
"""

import argparse
import csv
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import secinfer
from benchmarks import models
from benchmarks.measures import megabytes, relative_error
from benchmarks.table import Table
from benchmarks.timing import peer_scale, timings
from secinfer.quant.calibration import spread

SPU_SECONDS, SPU_MEGABYTES = 11.6, 2578
TOKENS = 64  # SST-2's longest sentence fits

Inputs = dict[str, Tensor]


class Case(NamedTuple):
    model: nn.Module
    calibration: Inputs
    inputs: Inputs
    labels: Tensor | None = None
    secure_inputs: int = 1  # how many also go through the protocol


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.top, self.middle, self.bottom = self.pair(3, 8), self.pair(8, 16), self.pair(16, 32)
        self.rise, self.middle_up = nn.ConvTranspose2d(32, 16, 2, 2), self.pair(32, 16)
        self.top_up, self.classes = self.pair(24, 8), nn.Conv2d(8, 3, 1)

    @staticmethod
    def pair(channels: int, out_channels: int) -> nn.Module:
        layers: list[nn.Module] = []
        for before in (channels, out_channels):
            layers += [nn.Conv2d(before, out_channels, 3, padding=1), nn.BatchNorm2d(out_channels), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        top = self.top(x)
        middle = self.middle(F.max_pool2d(top, 2))
        y = self.middle_up(torch.cat([self.rise(self.bottom(F.max_pool2d(middle, 2))), middle], 1))
        return self.classes(
            self.top_up(torch.cat([F.interpolate(y, scale_factor=2, mode="bilinear"), top], 1))
        )


def on_photos(model: nn.Module, name: str, calibrated: int, tested: int, secure_inputs: int = 1) -> Case:
    photos = models.photos()
    calibration, inputs = photos[1::5][:: 200 // calibrated][:calibrated], photos[::5][:tested]
    return Case(model, {name: calibration.clone()}, {name: inputs.clone()}, None, secure_inputs)


def untrained(name: str) -> Case:
    import torchvision

    case = on_photos(
        models.kaiming(UNet() if name == "unet" else torchvision.models.get_model(name)), "x", 8, 4
    )
    models.settle_norms(case.model, case.calibration["x"])
    return case


def trained_resnet50() -> Case:
    import timm

    return on_photos(timm.create_model("resnet50.a1_in1k", pretrained=True).eval(), "x", 16, 200)


def trained_vit() -> Case:
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return on_photos(model, "pixel_values", 8, 200, secure_inputs=4)


def on_sentences(kind: str, name: str, labelled: bool) -> Case:
    """It calibrates on 16 of SST-2's validation sentences, and tests on all 872."""
    import transformers

    with (models.DATA / "sst2" / "dev.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    sentences = [row["sentence"] for row in rows]
    encoded = tokenizer(
        sentences, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt"
    )
    inputs = {key: encoded[key] for key in ("input_ids", "attention_mask")}
    labels = torch.tensor([int(row["label"]) for row in rows]) if labelled else None
    model = getattr(transformers, kind).from_pretrained(name)
    return Case(model, part(inputs, slice(-16, None)), inputs, labels, secure_inputs=4)


FAMILIES = (
    *("unet", "alexnet", "vgg16", "resnet50", "resnet152", "squeezenet1_1", "densenet121"),
    *("mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0", "convnext_tiny", "vit_b_16"),
)
CASES: dict[str, Callable[[], Case]] = {
    **{name: partial(untrained, name) for name in FAMILIES},
    "resnet50.a1_in1k": trained_resnet50,
    "vit-base-patch16-224": trained_vit,
    "distilbert-sst-2": partial(
        on_sentences,
        "AutoModelForSequenceClassification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        True,
    ),
    "distilgpt2": partial(on_sentences, "AutoModelForCausalLM", "distilbert/distilgpt2", False),
}


def part(inputs: Inputs, samples: slice) -> Inputs:
    return {name: x[samples] for name, x in inputs.items()}


def scores(model: Callable[..., Any], inputs: Inputs) -> Tensor:
    """A language model's are only those at the sentence's own positions."""
    result = model(**inputs)
    logits: Tensor = getattr(result, "logits", result)
    return logits[inputs["attention_mask"].bool()] if logits.ndim == 3 else logits


def accuracy(case: Case, most_inputs: int) -> dict[str, object]:
    began = time.process_time()
    with secinfer.compile(case.model, case.calibration) as secure:
        compiling, count = time.process_time() - began, min(most_inputs, *map(len, case.inputs.values()))
        errors, spreads, refused, classes, float_classes = 0.0, 0.0, 0, [], []
        for start in range(0, count, 4):
            batch = part(case.inputs, slice(start, min(start + 4, count)))
            expected = scores(case.model, batch)
            try:
                simulated = scores(secure.simulate, batch)
            except secinfer.RangeError as error:
                refused += len(error.samples)
                simulated = scores(lambda output=error.output, **_: output, batch)
            errors, spreads = (
                errors + float((simulated - expected).norm()) ** 2,
                spreads + spread(expected) ** 2,
            )
            classes.append(simulated.argmax(1))
            float_classes.append(expected.argmax(1))
        samples = [part(case.inputs, slice(at, at + 1)) for at in range(min(case.secure_inputs, count))]
        equal = sum(torch.equal(scores(secure, x), scores(secure.simulate, x)) for x in samples)
        ours, floats = torch.cat(classes), torch.cat(float_classes)
        right = (
            [] if case.labels is None else [(x == case.labels[:count]).float().mean() for x in (ours, floats)]
        )
        return {
            "inputs": count,
            "error": f"{(errors / spreads) ** 0.5:.2%}",
            "float's class": f"{(ours == floats).float().mean():.2%}",
            "accuracy (float)": "{:.2%} ({:.2%})".format(*right) if right else "",
            "out of range": refused,
            "equal to simulate": f"{equal} of {len(samples)}",
            "MB an input": round(megabytes(secure.last_run)),
            "core-seconds to compile": round(compiling),
        }


def bert_layer() -> dict[str, object]:
    model = models.bert_layer()
    calibration, x = torch.randn(8, 128, 768), torch.randn(1, 128, 768)
    with secinfer.compile(model, calibration) as secure:
        y, expected = secure(x), model(x)
        assert torch.equal(y, secure.simulate(x))
        seconds = min(timings(partial(secure, x), 5))
        assert secure.last_run is not None
        peer = SPU_SECONDS * peer_scale()
        return {
            "model": "BERT layer",
            "error": f"{relative_error(y, expected):.2%}",
            "ms": round(seconds * 1e3),
            "MB": round(megabytes(secure.last_run)),
            "rounds": secure.last_run.online.rounds,
            "SPU ABY3's ms, scaled": round(peer * 1e3),
            "its MB": SPU_MEGABYTES,
            "speed-up": f"{peer / seconds:.1f}x",
        }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--inputs", type=int, default=1000)
    arguments, table = parser.parse_args(), Table()
    torch.manual_seed(0)
    if not arguments.names:
        table.row(bert_layer())
    for name in CASES if arguments.names == ["all"] else arguments.names:
        torch.manual_seed(0)
        table.row({"model": name, **accuracy(CASES[name](), arguments.inputs)})


if __name__ == "__main__":
    main()
