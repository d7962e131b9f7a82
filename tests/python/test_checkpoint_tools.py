"""Getting a model out of a checkpoint."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import roundel.torch as hvd
from harness import ROOT, ROUNDEL

pytestmark = pytest.mark.timeout(300)
FIRST_RELEASE = Path(__file__).parent / "fixtures" / "checkpoint_v1"
OF_C_PROGRAM = ROOT / "tests" / "system" / "fixtures" / "checkpoint_v1"
OF_KERAS = ROOT / "tests" / "frameworks" / "fixtures" / "checkpoint_v1"

SOURCE = """if True:
    import numpy, torch, roundel.torch as hvd
    hvd.init()
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, (2, 5)).to(memory_format=torch.channels_last),
        torch.nn.BatchNorm2d(4),
        torch.nn.Linear(4, 4).bfloat16(),
        torch.nn.Linear(4, 4).bfloat16(),
    )
    model[3].weight = model[2].weight
    model.register_buffer('mask "größe"', torch.tensor([True, False, True]))
    model.register_buffer("empty", torch.empty(0, 3))
    rare = torch.nn.Module()
    rare.register_buffer("phase", torch.tensor([[1j, 2], [3, 4j]]).T)
    rare.register_buffer("scale", torch.tensor(0.5).to(torch.float8_e4m3fn))
    optimizer = torch.optim.Adam(model.parameters())
    state = hvd.elastic.TorchState(
        model, optimizer, step=0, loss=0.25, counts=numpy.arange(6).reshape(2, 3), plain=torch.ones(2),
        rare=rare,
    )

    @hvd.elastic.run
    def train(state):
        for state.step in range(1, 4):
            sum(parameter.float().square().sum() for parameter in model.parameters()).backward()
            optimizer.step()
            state.commit()

    train(state)
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "expected.pt")
"""


def tool(*words, status=0):
    done = subprocess.run([ROUNDEL, "checkpoint", *words], capture_output=True, text=True, timeout=60)
    assert done.returncode == status, done
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    command = [ROUNDEL, "run", "-np", "1", "--checkpoint-dir", "saved", sys.executable, "-c", SOURCE]
    subprocess.run(command, cwd=folder, check=True, timeout=200)
    return folder / "saved", torch.load(folder / "expected.pt")


def assert_equal(found, expected):
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=0)


def test_load_gives_the_attributes(trained):
    saved, expected = trained
    state = hvd.load(saved)
    assert_equal(state["model"], expected["model"])
    assert_equal(state["optimizer"]["state"], expected["optimizer"]["state"])
    assert (state["step"], state["plain"].tolist()) == (3, [1, 1])
    assert state["rare"]["phase"].tolist() == [[1j, 3], [2, 4j]]
    assert (state["rare"]["scale"].dtype, state["rare"]["scale"].item()) == (torch.float8_e4m3fn, 0.5)
    assert hvd.load(saved / "commit-000000000000.roundel")["step"] == 0


def test_export_gives_what_safetensors_reads(trained, tmp_path):
    saved, expected = trained
    assert "of commit 3" in tool("export", saved, tmp_path / "model", "--only", "model")
    assert_equal(load_file(tmp_path / "model"), expected["model"])

    assert "plain is left out" in tool("export", saved, tmp_path / "all")
    tensors = load_file(tmp_path / "all")
    assert torch.equal(tensors["optimizer.state.0.exp_avg"], expected["optimizer"]["state"][0]["exp_avg"])
    assert tensors["counts"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert tensors["rare.phase"].tolist() == [[1j, 3], [2, 4j]]
    assert (tensors["rare.scale"].dtype, tensors["rare.scale"].item()) == (torch.float8_e4m3fn, 0.5)
    with safe_open(tmp_path / "all", "pt") as file:
        assert file.metadata() == {"format": "pt", "step": "3", "loss": "0.25"}


def test_checkpoints_of_the_first_release_open(tmp_path):
    for number, (folder, name, find) in enumerate(
        [
            (FIRST_RELEASE, "model.weight", lambda state: state["model"]["weight"]),
            (OF_C_PROGRAM, "seen", lambda state: state["seen"]),
            (OF_KERAS, "model.0", lambda state: state["model"][0]),
        ]
    ):
        tool("export", folder, tmp_path / str(number))
        assert load_file(tmp_path / str(number))[name].tolist() == find(hvd.load(folder)).tolist()
    assert hvd.load(OF_C_PROGRAM)["seen"].tolist() == [1] * 1003
    assert hvd.load(FIRST_RELEASE)["step"] == 126


def test_list_verify_and_damage(trained, tmp_path):
    saved = shutil.copytree(trained[0], tmp_path / "saved")
    assert [line.split()[0] for line in tool("list", saved).splitlines()] == ["COMMIT", "0", "3"]
    newest = saved / "commit-000000000003.roundel"
    assert "model.0.weight F32 [4, 3, 2, 5]" in " ".join(tool("list", newest).split())
    assert tool("verify", saved).count("is whole") == 2

    data = newest.read_bytes()
    newest.write_bytes(data[:-20] + bytes([data[-20] ^ 1]) + data[-19:])
    assert f"{newest} is damaged: its checksum is wrong" in tool("verify", saved, status=1)
    assert "passing over" in tool("export", saved, tmp_path / "older")
    assert "is no whole checkpoint" in tool("export", newest, tmp_path / "none", status=1)
    with pytest.raises(ValueError, match="its checksum is wrong"):
        hvd.load(newest)
    assert not (tmp_path / "none").exists()


def test_mistakes_are_explained_and_lose_nothing(trained, tmp_path):
    saved, _ = trained
    (tmp_path / "mine").write_text("precious")
    assert "exists already" in tool("export", saved, tmp_path / "mine", status=1)
    assert (tmp_path / "mine").read_text() == "precious"
    assert "it has counts, model, optimizer, rare" in tool(
        "export", "--only", "net", saved, tmp_path / "x", status=1
    )
    assert "holds no checkpoint" in tool("verify", tmp_path, status=1)
    assert "No such file" in tool("list", tmp_path / "missing", status=1)
    assert "roundel checkpoint export /shared" in tool("export", saved, status=2)
    assert "use list, verify, export or now" in tool("show", saved, status=2)
    with pytest.raises(OSError, match="No such file"):
        hvd.load(tmp_path / "missing")
