"""What cluster.toml says of the owners and of the model, and the refusal of anything else."""

import re
import shutil

import pytest

import secinfer
from secinfer.runtime.cluster.keygen import make_key
from secinfer.runtime.saved.folder import SavedModel
from tests.owners.sites import SERVERS, compiled, inputs, parts


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (
            "[:, 2:]",
            "[:, 1:]",
            'owners.bob.inputs has "image[:, 1:]", which overlaps alice\'s "image[:, :2]" at image[:, 1, 0]',
        ),
        (
            "[:, 2:]",
            "[:, 2:, :3]",
            "nobody supplies 1 of the 12 elements in a sample of image, starting at image[:, 2, 3]",
        ),
        ('"extra", ', "", "nobody supplies 2 of the 2 elements in a sample of extra"),
        ('"extra"', '"extra", "extra"', 'overlaps bob\'s "extra"'),
        ('"extra"', '"other"', "the model's arguments are image, extra"),
        ("[:, 2:]", "[:, 2]", "with a start:stop"),
        ("[:, 2:]", "[:, 2:4]", "axis 1 of image has length 3"),
        ("[:, 2:]", "[:, 2:2]", "is empty"),
        ("[:, 2:]", "[2:]", "axis 0 of image is the batch"),
        ("[:, 2:]", "[:, 2:, :, :]", "image has only 3 axes"),
        ("result = true", "", "owners.carol has neither inputs nor the result"),
        ("trusts_garbler", "result", "exactly one with result = true, not 2"),
        ("result = true", "result = true\ntrusts_garbler = true", "owners.carol.trusts_garbler is set"),
        ("trusts_garbler", "trusting", "owners.bob is wrong"),
        ("owners.bob", "owners.client", "owners.client has a name that belongs to another role"),
        ("bob.crt", "alice.crt", "owners.bob.certificate is also alice's"),
        ("[garbler]", "[servers.server1]", "garbler is missing"),
        ('"garbled"', '"trio"', "backend must be 'garbled'"),
        ("digest =", "# digest =", "digest is missing"),
        ('digest = "', 'digest = "0', "digest is wrong"),
    ],
)
def test_a_mistake_names_its_key(site, old, new, complaint):
    servers = site(start=())
    with pytest.raises(secinfer.FormatError, match=re.escape(complaint)):
        servers.start("garbler", path=servers.edited(old, new))


def test_every_party_refuses_a_model_that_is_not_the_published_one(site, tmp_path):
    servers = site(start=["server0"])
    compiled().save(tmp_path / "other")
    path = servers.edited(servers.digest, SavedModel(tmp_path / "other").public.digest)
    for name in SERVERS:
        with pytest.raises(secinfer.FormatError, match=f"the model with {servers.digest} is refused"):
            servers.start(name, path=path)
    with pytest.raises(secinfer.FormatError, match="is refused"):
        servers.connect("alice", path)

    servers.model = tmp_path / "other"
    servers.start("garbler", path=path)  # its operator has changed the digest too
    with pytest.raises(secinfer.LinkError, match="another save"):
        servers.submit("carol").result(60)


def test_the_garbler_refuses_other_weights_under_the_published_manifest(site, model, tmp_path):
    compiled().save(tmp_path / "other")
    shutil.copy(model / "secinfer.json", tmp_path / "other")
    with pytest.raises(secinfer.FormatError, match=r"client\.safetensors is truncated or altered"):
        site(model=tmp_path / "other", start=["garbler"])


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("bob", "trusts_garbler = true", ""),
        ("alice", '"image[:, :2]"', '"image[:, :2, :1]", "image[:, :2, 1:]"'),
        ("server0", "carol.crt", "stranger.crt"),
    ],
)
def test_a_job_is_refused_if_the_cluster_files_differ(site, name, old, new):
    servers, given = site(start=["garbler"]), parts(*inputs(1))
    make_key(servers.folder, "stranger")
    servers.start("server0")
    for owner in given:
        servers.connect(owner)
    if name == "server0":
        servers.stop(name)
        servers.start(name, path=servers.edited(old, new))
    else:
        servers.connect(name, servers.edited(old, new))
    if name == "alice":
        given["alice"] = given["alice"][0].split([1, 3], dim=2)
    errors = list(map(str, servers.run(given).values()))
    assert all(name in error for error in errors)
    assert any("differ in their owners" in error for error in errors)
