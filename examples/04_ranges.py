"""Ranges: a value that outgrows its integers raises an error, and never gives a wrong answer."""

import torch
from digits import test_images, train_images, trained_cnn

import secinfer

model = trained_cnn()
images = test_images[:3].clone()
images[1] *= 255  # a common slip: this one was not scaled like the calibration data

# The client checks its input before it sends anything.
with secinfer.compile(model, train_images) as secure:
    try:
        secure(images)
    except secinfer.RangeError as error:
        print(f"Refused: {error}\n")

# If such an input is allowed, an activation overflows instead. The protocol itself checks every one, in
# secret, and only the client learns which samples failed. The other results are still good.
with secinfer.compile(model, train_images, input_range=(0, 255)) as secure:
    try:
        secure(images)
    except secinfer.RangeError as error:
        print(f"Caught: {error}")
        print(f"Failed: {error.samples}. Largest scores: {error.output.amax(1)}\n")

# Each bit of headroom doubles every range, and costs a little traffic.
with secinfer.compile(model, train_images, headroom=9) as secure:
    digits = secure(images).argmax(1)
assert torch.equal(digits, model(images).argmax(1))
print(f"With more headroom: {digits}")
