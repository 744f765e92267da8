"""Serving: save a model, run its server as a program of its own, and connect to it over TLS.

Everything stays on loopback, on port 7700 or the one given as an argument. On real hosts, each operator
makes their own key and gets only their own files: see docs/deployment.md.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from digits import test_images, test_labels, train_images, trained_cnn

import secinfer

port = sys.argv[1] if len(sys.argv) > 1 else "7700"
command = [sys.executable, "-m", "secinfer"]  # the same program as `secinfer`

with tempfile.TemporaryDirectory() as folder:
    model, trial = Path(folder, "model"), Path(folder, "trial")

    # 1. The model's owner saves the public plan and each role's weights. Tabula has just one server.
    secinfer.compile(trained_cnn(), train_images, backend="tabula").save(model)
    print("Saved", *sorted(path.name for path in model.iterdir()))

    # 2. The cluster file has each party's address and certificate. `init` makes one for a trial.
    subprocess.run([*command, "init", trial, "--backend", "tabula", "--port", port], check=True)
    cluster = trial / "cluster.toml"

    with subprocess.Popen([*command, "serve", cluster, "--as", "server0", "--model", model]) as server:
        try:
            # 3. The client needs only the cluster file and its own key. It never sees the weights.
            with secinfer.connect(cluster, wait=60) as secure:
                digits = secure(test_images[:8]).argmax(1)
        finally:
            server.terminate()

print(f"read:     {digits.tolist()}")
print(f"expected: {test_labels[:8].tolist()}")
print(secure.last_run)
