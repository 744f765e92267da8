"""Reports: where the error comes from and where the cost goes, layer by layer."""

from digits import test_images, test_labels, train_images, trained_cnn

import secinfer

with secinfer.compile(trained_cnn(), train_images) as secure:
    # A report runs no protocol. It simulates the data, and predicts the cost of a call on `batch` samples.
    report = secure.report((test_images, test_labels), batch=8)
    print(report, end="\n\n")

    # After a real call, `last_run` has what each party did in each layer.
    secure(test_images[:8])
    print(secure.last_run.layers)

# Predicted traffic is exact.
assert report.cost.online.bytes == secure.last_run.online.bytes
assert report.cost.online.rounds == secure.last_run.online.rounds

# Tables convert to plain records, which `pandas.DataFrame` takes.
dearest = max(report.records(), key=lambda layer: layer["online_bytes"])
print(f"\nMost online traffic: {dearest['where']}")
