"""Preparing: do the work that needs no input ahead of time, so that the answer comes sooner."""

from digits import test_images, train_images, trained_cnn

import secinfer

# The links between the parties are made as slow as a real network's.
network = secinfer.Network(rtt_ms=10, mbit=400)
images = test_images[:2]

with secinfer.compile(trained_cnn(), train_images, backend="garbled", network=network) as secure:
    # With nothing prepared, the client garbles a circuit for each image, and sends it, during the call.
    secure(images)
    print(f"unprepared  {secure.last_run}")

    # `prepare` does that now. What is left for the call is one round trip, however deep the model is.
    print(f"preparing   {secure.prepare(len(images))}")
    secure(images)
    print(f"prepared    {secure.last_run}")
    assert secure.last_run.offline.bytes == 0

    # Using a circuit twice would leak, so each serves one image. Later calls garble for themselves again.
    secure(images)
    print(f"used up     {secure.last_run}")
    assert secure.last_run.offline.bytes > 0
