"""The benchmark models, and the data that goes with the trained ones."""

import io
import os
import zipfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

DATA = Path(os.environ.get("SECINFER_DATA", Path(__file__).parents[2] / "shared" / "data"))


class Block(nn.Module):
    """He et al.'s CIFAR-10 block, whose shortcut has no parameters."""

    def __init__(self, channels: int, out_channels: int) -> None:
        super().__init__()
        self.added = (out_channels - channels) // 2
        self.conv1 = nn.Conv2d(channels, out_channels, 3, 2 if self.added else 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        if self.added:
            x = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.added, self.added))
        return F.relu(y + x)


class CifarResNet(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Block(before, width), *(Block(width, width) for _ in range((depth - 2) // 6 - 1)))
            for before, width in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer3(self.layer2(self.layer1(F.relu(self.bn1(self.conv1(x))))))
        return self.linear(x.mean((2, 3)))


def trained_resnet(depth: int) -> nn.Module:
    """ResNet-20 or ResNet-32, trained on CIFAR-10."""
    model = CifarResNet(depth)
    model.load_state_dict(load_file(DATA / "weights" / f"cifar10_resnet{depth}.safetensors"))
    return model.eval()


def trained_resnet18() -> nn.Module:
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()


def vgg_features() -> list[nn.Module]:
    """VGG-16's convolutions, with average pools and no batch norm, as in PIGEON."""
    layers: list[nn.Module] = []
    channels = 3
    for width, count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(count):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()]
            channels = width
        layers.append(nn.AvgPool2d(2))
    return layers


def vgg16(features: int = 512, hidden: int = 256, classes: int = 10) -> nn.Module:
    """For 32x32 images, unless told otherwise."""
    layers = [*vgg_features(), nn.Flatten(), nn.Linear(features, hidden), nn.ReLU()]
    return kaiming(nn.Sequential(*layers, nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, classes)))


def resnet50() -> nn.Module:
    """torchvision's, for 10 classes, with an average pool for its max pool, as in PIGEON."""
    import torchvision

    model = torchvision.models.resnet50(num_classes=10)
    model.maxpool = nn.AvgPool2d(3, 2, 1)
    return kaiming(model)


def bert_layer() -> nn.Module:
    return kaiming(nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True))


def kaiming(model: nn.Module) -> nn.Module:
    """Under torch's default initialisation the signal dies, and the plan gets unrealistically narrow."""
    generator = torch.Generator().manual_seed(0)
    for module in model.modules():
        if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight, nonlinearity="relu", generator=generator)
    return model.eval()


@torch.no_grad()
def settle_norms(model: nn.Module, x: Tensor) -> nn.Module:
    """Gives an untrained model's batch norms the statistics of that batch."""
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        model(x)
    return model.eval()


def cifar10(name: str) -> tuple[Tensor, Tensor]:
    """Images and labels of "test" or "train_2000"."""
    with np.load(DATA / "cifar10" / f"{name}.npz") as arrays:
        return _normalise(arrays["images"]), torch.from_numpy(arrays["labels"]).long()


def mnist(name: str) -> tuple[Tensor, Tensor]:
    """Images from 0 to 1, and labels, of "train" or "test"."""
    with np.load(DATA / "mnist" / f"{name}.npz") as arrays:
        return torch.from_numpy(arrays["images"]).div(255)[:, None], torch.from_numpy(arrays["labels"]).long()


def photos(every: int = 1) -> Tensor:
    """1,000 photographs at 224x224, one of each ImageNet class, or evenly spaced ones of them."""
    from PIL import Image

    with zipfile.ZipFile(DATA / "imagenet" / "samples_224.zip") as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".jpg"))[::every]
        return _normalise(
            np.stack([Image.open(io.BytesIO(archive.read(name))).convert("RGB") for name in names])
        )


def _normalise(images: np.ndarray) -> Tensor:
    mean, deviation = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    return torch.from_numpy(images).div(255).sub_(mean).div_(deviation).permute(0, 3, 1, 2).contiguous()
