"""A first model: classify handwritten digits under three-party computation."""

import torch
from digits import accuracy, test_images, train_images, trained_cnn

import secinfer

model = trained_cnn()  # an ordinary model, trained in the ordinary way

# The calibration data sets each layer's range and precision. It should look like the private inputs.
with secinfer.compile(model, calibration=train_images) as secure:
    secure(test_images)  # the first call also starts the servers and shares the weights
    scores = secure(test_images)  # no single server learns the images, the weights or the scores

print(f"float accuracy: {accuracy(model(test_images)):.2%}")
print(f"secure accuracy: {accuracy(scores):.2%}")
print(f"cost of {len(scores)} images: {secure.last_run}")

# The simulator does the same integer arithmetic with no cryptography. Use it to measure accuracy.
assert torch.equal(scores, secure.simulate(test_images))
print("The simulator gives the same bits.")
