"""The data and the model that the examples and the notebooks share. This is plain PyTorch."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor, nn

# 1,797 handwritten digits of 8x8 pixels, which come with scikit-learn.
_digits = load_digits()
_order = torch.randperm(len(_digits.images), generator=torch.Generator().manual_seed(0))
_images = torch.tensor(_digits.images, dtype=torch.float32)[_order, None] / 16
train_images, test_images = _images.tensor_split([1400])
train_labels, test_labels = torch.tensor(_digits.target)[_order].tensor_split([1400])


class CNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 16, 3, padding=1)
        self.norm = nn.BatchNorm2d(16)
        self.relu = nn.ReLU()
        self.pool = nn.MaxPool2d(2)
        self.hidden = nn.Linear(256, 64)
        self.hidden_relu = nn.ReLU()
        self.scores = nn.Linear(64, 10)

    def forward(self, image: Tensor) -> Tensor:
        features = self.pool(self.relu(self.norm(self.conv(image))))
        return self.scores(self.hidden_relu(self.hidden(features.flatten(1))))


def trained_cnn() -> CNN:
    """Training takes about a second."""
    torch.manual_seed(0)
    model = CNN()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for _ in range(10):
        for images, labels in zip(train_images.split(50), train_labels.split(50), strict=True):
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()
    return model.eval().requires_grad_(False)


def accuracy(scores: Tensor) -> float:
    """Of scores for `test_images`."""
    return (scores.argmax(1) == test_labels).float().mean().item()
