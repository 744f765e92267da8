import enum
import hashlib
import json
import shutil
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch import nn

import secinfer
from secinfer import FormatError, ResourceError, SecinferError
from secinfer.backends import BACKENDS
from secinfer.runtime import files
from secinfer.runtime.saved import model as public
from secinfer.runtime.saved.folder import SavedModel
from tests.deploy.models import FEATURES, assert_like_simulation, compiled, inputs, tiny

X = inputs(5)
TRIO_FILES = [
    "secinfer.json",
    *(f"{x}.safetensors" for x in ("plan", "owner", "server0", "server1", "server2")),
]


@pytest.fixture
def folder(tmp_path):
    compiled().save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_loaded_model_runs_from_the_roles_files_alone(tmp_path, backend):
    compiled(backend).save(tmp_path)
    assert torch.equal(secinfer.load(tmp_path).simulate(X), compiled(backend).simulate(X))
    (tmp_path / "owner.safetensors").unlink()
    with secinfer.load(tmp_path) as loaded:
        assert_like_simulation(loaded(X), compiled(backend), X)
        assert loaded(X[:0]).shape == (0, 3)
        for needs_weights in lambda: loaded.simulate(X), lambda: loaded.save(tmp_path), loaded.latest_plan:
            with pytest.raises(SecinferError, match="needs the weights"):
                needs_weights()


def test_weights_are_for_their_owner_alone(folder):
    assert sorted(path.name for path in folder.iterdir()) == sorted(TRIO_FILES)
    assert all((folder / name).stat().st_mode & 0o077 == 0 for name in TRIO_FILES[2:])


@pytest.mark.parametrize("name", TRIO_FILES)
def test_a_truncated_or_altered_file_is_refused(folder, name):
    whole = (folder / name).read_bytes()
    places = range(0, len(whole), len(whole) // 12)
    damaged = [whole[:at] for at in (*places, -1)] + [whole + b" "]
    damaged += [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (*places, len(whole) - 1)]
    for content in damaged:
        (folder / name).write_bytes(content)
        with pytest.raises(FormatError, match=str(folder)):
            secinfer.load(folder)


@pytest.mark.parametrize("name", ["secinfer.json", "plan.safetensors", "server1.safetensors"])
def test_a_missing_file_is_named(folder, name):
    (folder / name).unlink()
    with pytest.raises(FormatError, match=name):
        secinfer.load(folder)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"backend": "quintet"}, "needs the backend 'quintet'"),
        ({"options": {"speed": 9}}, "speed"),
        ({"output_units": []}, "does not fit"),
        ({"inputs": 3}, r"\$.inputs"),
    ],
)
def test_a_manifest_with_a_good_digest_is_still_checked(folder, change, complaint):
    content = json.loads((folder / "secinfer.json").read_bytes())["model"]
    (folder / "secinfer.json").write_bytes(public._seal(content | change)[1])
    with pytest.raises(FormatError, match=complaint):
        secinfer.load(folder)


def test_a_later_format_is_refused_by_its_number(folder):
    (folder / "secinfer.json").write_text('{"format": 2}')
    with pytest.raises(FormatError, match="has format 2"):
        secinfer.load(folder)


def test_each_save_shares_afresh_and_files_of_two_saves_do_not_mix(folder, tmp_path):
    secinfer.load(folder).save(other := tmp_path / "other")
    first, second = (SavedModel(path).held("server1") for path in (folder, other))
    assert all((first[name] != second[name]).float().mean() > 0.9 for name in first)
    shutil.copy(other / "server1.safetensors", folder)
    with pytest.raises(FormatError, match="another save"):
        secinfer.load(folder)


def test_the_right_guess_at_the_weights_does_not_give_a_public_digest(folder, tmp_path):
    compiled().save(guess := tmp_path / "guess")
    weights, guessed = (SavedModel(path).held("owner") for path in (folder, guess))
    assert all(torch.equal(weights[name], guessed[name]) for name in weights)
    published = (folder / "secinfer.json").read_text()
    assert hashlib.sha256((folder / "owner.safetensors").read_bytes()).hexdigest() in published
    assert hashlib.sha256((guess / "owner.safetensors").read_bytes()).hexdigest() not in published
    assert files.read_tensors(folder / "owner.safetensors")[1] not in published


def test_the_public_files_do_not_give_away_the_largest_calibration_value(tmp_path):
    for scale in 1, 1.001:
        secinfer.compile(nn.Flatten(), X * scale).save(tmp_path / str(scale))
    first, second = (SavedModel(tmp_path / name).public.encoding for name in ("1", "1.001"))
    ((step, _, ends),) = first.inputs
    assert ends == second.inputs[0][2]
    (encoded,) = first.encode([torch.tensor([ends], dtype=torch.float64)])
    assert encoded.tolist() == [[step.low, step.low + 2**step.bits - 1]]
    secinfer.compile(nn.Flatten(), X, input_range=(-5, 7)).save(tmp_path)
    assert SavedModel(tmp_path).public.encoding.inputs[0][2] == (-5, 7)


def test_a_save_in_the_middle_of_loading_does_not_mix_two_sharings(folder, monkeypatch):
    saved, read = SavedModel(folder), files.read_tensors
    before = saved.held("server1")
    monkeypatch.setattr(files, "read_tensors", lambda path: compiled().save(folder) or read(path))
    assert all(torch.equal(x, before[name]) for name, x in saved.held("server1").items())


def test_deferred_calibration_is_not_saved(tmp_path):
    secure = secinfer.compile(tiny())
    secure.simulate(X)
    with pytest.raises(SecinferError, match="calibration="):
        secure.save(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_save_that_stops_at_any_point_leaves_one_whole_model(folder, tmp_path, monkeypatch):
    old, new = compiled(), compiled("garbled", seed=1)
    (folder / "notes.txt").write_text("mine")
    moments = []

    def watched(step):
        def snapshot_first(*args):
            moments.append(shutil.copytree(folder, tmp_path / f"crash{len(moments)}"))
            return step(*args)

        return snapshot_first

    with monkeypatch.context() as patch:
        for owner, name in (files, "flush"), (Path, "replace"), (Path, "rmdir"):
            patch.setattr(owner, name, watched(getattr(owner, name)))
        new.save(folder)
    found = [secinfer.load(moment).simulate(X) for moment in moments]
    is_new = [torch.equal(y, new.simulate(X)) for y in found]
    assert all(is_new[at] or torch.equal(y, old.simulate(X)) for at, y in enumerate(found))
    assert is_new == sorted(is_new)
    assert 0 < sum(is_new) < len(is_new)
    assert not (folder / "server2.safetensors").exists()
    for moment in moments:
        old.save(moment)
        assert torch.equal(secinfer.load(moment).simulate(X), old.simulate(X))
        assert not list(moment.glob(".*"))
        assert (moment / "notes.txt").read_text() == "mine"


def test_a_full_disk_leaves_the_old_model(folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files, "write_new", full)
    with pytest.raises(ResourceError, match="No space left"):
        compiled(seed=1).save(folder)
    assert sorted(path.name for path in folder.iterdir()) == sorted(TRIO_FILES)
    assert torch.equal(secinfer.load(folder).simulate(X), compiled().simulate(X))


@pytest.mark.parametrize("x", [X[:, :4], X.double(), X[None]], ids=["size", "type", "axes"])
def test_another_shape_is_refused_with_the_one_that_was_saved(folder, x):
    with pytest.raises(ValueError, match=rf"args\[0\]: torch.float32 \[batch, {FEATURES}\]"):
        secinfer.load(folder)(x)


class Mode(enum.Enum):
    FAST, SLOW = range(2)


class Scores(NamedTuple):
    logits: torch.Tensor
    label: str


class Structured(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(FEATURES, 3)

    def forward(self, pair, extra, mode):
        y = self.linear(pair[0] + extra["shift"]) + pair[1].T
        return {"scores": Scores(y, "cat"), 7: [y.relu(), None], "more": OrderedDict(y=y.T)}


def test_arguments_and_results_keep_their_structure_without_their_classes(tmp_path):
    call = {"pair": (X, X[:, :3].T), "extra": {"shift": X, "scale": 1.5}, "mode": Mode.FAST}
    secure = secinfer.compile(Structured().eval(), call)
    secure.save(tmp_path)
    secinfer.load(tmp_path).save(tmp_path)
    loaded, expected = secinfer.load(tmp_path), secure.simulate(**call)
    y = loaded.simulate(mode=Mode.FAST, extra={"scale": 1.5, "shift": X}, pair=list(call["pair"]))
    assert list(y) == ["scores", 7, "more"]
    assert (type(y["scores"]).__name__, y["scores"].label, y[7][1]) == ("Scores", "cat", None)
    assert torch.equal(y["scores"].logits, expected["scores"].logits)
    assert torch.equal(y["more"].y, expected["more"]["y"])
    for change in {"mode": Mode.SLOW}, {"extra": {"shift": X, "scale": 2.5}}, {"extra": {"shift": X}}:
        with pytest.raises(ValueError, match="one plan"):
            loaded.simulate(**call | change)
