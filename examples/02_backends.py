"""Backends: one model under four protocols, which differ in whom they trust and in what they cost."""

from digits import test_images, test_labels, train_images, trained_cnn

import secinfer

model = trained_cnn()

# This runs no protocol: accuracy comes from the simulator, and costs are predicted.
print(secinfer.compare(model, (test_images, test_labels), calibration=train_images), end="\n\n")

# Now each protocol really runs. A name gives a backend's defaults, and an object sets its options.
backends = {
    "trio": "trio",
    "trio, public weights": secinfer.Trio(weights="public"),
    "quad": "quad",
    "garbled": "garbled",
    "tabula": "tabula",
}
image = test_images[:1]
for name, backend in backends.items():
    with secinfer.compile(model, train_images, backend=backend) as secure:
        secure(image)  # starts the parties
        digit = secure(image).argmax()
    assert digit == model(image).argmax()
    print(f"{name:>20} reads a {digit}. {secure.last_run}")
