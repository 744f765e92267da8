"""The commands, with every role in a process of its own that has only its own files."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from secinfer.runtime.cluster.config import Cluster
from tests.deploy.command import ROOT, run
from tests.owners.sites import compiled, inputs, parts

# One import of torch serves all five processes.
FORKING = """
import multiprocessing, sys
from secinfer.cli import app
processes = [multiprocessing.get_context("fork").Process(target=app, args=(x.split(),)) for x in sys.argv[1:]]
for process in processes:
    process.start()
for at, process in enumerate(reversed(processes)):
    if at >= 3:
        process.terminate()
    process.join()
sys.exit(any(process.exitcode for process in processes))
"""

PARTS = ("--input", "alice=image[:, :2]", "--input", "bob=extra", "--input", "bob=image[:, 2:]")
ROLES = (*PARTS, "--trusts-garbler", "bob", "--result", "carol")


def test_two_input_owners_a_garbler_and_a_results_owner(site, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = run("init", "trial", "--backend", "garbled", "--model", model, *ROLES)
    assert "--as carol --job first --out results.npy" in said
    text = (tmp_path / "trial/cluster.toml").read_text().replace("model =", "# model =")
    for port, listener in enumerate(site(start=()).listeners.values(), 7700):
        with listener:
            text = text.replace(f':{port}"', f':{listener.getsockname()[1]}"')
    for name in "server0", "garbler", "alice", "bob", "carol":
        shutil.copytree("trial", name, ignore=shutil.ignore_patterns("*.key"))
        shutil.copy(f"trial/{name}.key", name)
        (tmp_path / name / "cluster.toml").write_text(text)
    for name, role in ("server0", "server0"), ("garbler", "client"):
        for file in "secinfer.json", "plan.safetensors", f"{role}.safetensors":
            shutil.copy(model / file, name)
    assert not Cluster(tmp_path / "alice/cluster.toml").owners["alice"].trusts_garbler

    given = parts(*(x := inputs(3)))
    np.save("alice/x.npy", given["alice"][0].numpy())
    np.savez("bob/x.npz", *(part.numpy() for part in given["bob"]))
    lines = [f"serve {x}/cluster.toml --as {x} --model {x}" for x in ("server0", "garbler")]
    for name, words in ("alice", "alice/x.npy"), ("bob", "bob/x.npz"), ("carol", "--out carol/y.npy"):
        lines.append(f"infer {name}/cluster.toml {words} --as {name} --job first --wait 60")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    ended = subprocess.run(
        [sys.executable, "-c", FORKING, *lines], capture_output=True, text=True, check=False
    )
    assert ended.returncode == 0, ended.stderr
    assert np.array_equal(np.load("carol/y.npy"), compiled().simulate(*x))
    assert "ran 3 sample(s)" in ended.stderr
    assert "WARNING" not in ended.stderr


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (("--backend", "garbled", *PARTS[2:], "--result", "bob"), "leave a gap"),
        (("--backend", "garbled", *PARTS), "exactly one with result"),
        (("--backend", "garbled", *PARTS, "--result", "../carol"), "A party's name"),
        (("--backend", "garbled", "--input", "alice"), "--input must be like"),
        (ROLES, "Owners need --backend garbled"),
    ],
)
def test_init_writes_nothing_for_owners_that_cannot_work(model, tmp_path, words, complaint):
    assert complaint in run("init", tmp_path / "trial", "--model", model, *words, status=1)
    assert not list(tmp_path.iterdir())


def test_infer_asks_each_owner_for_what_its_role_needs(site):
    path = site(start=()).path
    assert "alice needs DATA" in run("infer", path, "--as", "alice", "--job", "x", status=1)
    assert "alice takes no --out" in run("infer", path, path, "--as", "alice", "--out", "y.npy", status=1)
    assert "carol needs --job" in run("infer", path, "--as", "carol", "--out", "y.npy", status=1)
