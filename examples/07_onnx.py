"""ONNX: compile a file from any framework, and reveal nothing but the class.

It needs `pip install onnxscript`, with which torch writes the file.
"""

import tempfile
from pathlib import Path

import torch
from digits import test_images, test_labels, train_images, trained_cnn

import secinfer

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "digits.onnx")
    torch.onnx.export(trained_cnn(), (train_images[:1],), path, verbose=False)

    # A file for a batch of one takes any batch. With "argmax", the scores are never opened, so the
    # client learns less about the weights.
    secure = secinfer.compile(path, train_images, output="argmax")

with secure:
    digits = secure(test_images)

print(f"first results: {digits[:8]}")
print(f"accuracy: {(digits == test_labels).float().mean():.2%}")
