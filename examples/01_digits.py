"""Train a small CNN on scikit-learn's digits, then classify with it under three-party computation."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import secinfer

torch.manual_seed(0)
digits = load_digits()
order = torch.randperm(len(digits.images))
images = torch.tensor(digits.images, dtype=torch.float32)[order, None] / 16
labels = torch.tensor(digits.target)[order]
train, test = slice(0, 1400), slice(1400, None)

# An ordinary model, trained in the ordinary way.
model = nn.Sequential(
    nn.Conv2d(1, 16, 3, padding=1),
    nn.BatchNorm2d(16),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(256, 64),
    nn.ReLU(),
    nn.Linear(64, 10),
)
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
for _ in range(15):
    for x, y in zip(images[train].split(50), labels[train].split(50), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
model.eval()

# No single server learns the images, the weights or the results.
with secinfer.compile(model, calibration=images[train]) as secure:
    secure(images[test])  # the first call also starts the servers and shares the weights
    scores = secure(images[test])

for name, result in (("float", model(images[test])), ("secure", scores)):
    print(f"{name} accuracy: {(result.argmax(1) == labels[test]).float().mean():.2%}")
print(f"equal to the simulator: {torch.equal(scores, secure.simulate(images[test]))}")
print(f"cost of {len(scores)} images: {secure.last_run}")
