"""Getting a model out of what rd.State has written, in which a commit is a folder of parts."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.fsdp
from safetensors import safe_open
from safetensors.torch import load_file

import roundel.torch as hvd
from harness import ROUNDEL
from partitioned_checkpoint_worker import Net
from roundel.torch.tensors import TENSORS
from test_checkpoint_tools import FIRST_RELEASE, assert_equal, tool

pytestmark = pytest.mark.timeout(300)
WORKER = Path(__file__).with_name("partitioned_checkpoint_worker.py")
FORMAT_2 = Path(__file__).parent / "fixtures" / "checkpoint_v2"
NEWEST = "commit-000000000003.roundel"
needs_fsdp2 = pytest.mark.skipif(not hasattr(torch.distributed.fsdp, "fully_shard"), reason="needs FSDP2")


def train(folder, ranks, kind, steps):
    command = [ROUNDEL, "run", "-np", str(ranks), "--checkpoint-dir", "saved", sys.executable, WORKER]
    subprocess.run([*command, kind, str(steps)], cwd=folder, check=True, timeout=250)


def assert_holds(saved, live, scratch):
    """`live` is what rank 0 had."""
    state = hvd.load(saved)
    assert state.keys() == {"model", "optimizer", "step", "losses", "seen"}
    assert_equal(state["model"], live["model"])
    assert_equal(state["optimizer"]["state"], live["moments"])
    assert (state["step"], state["seen"]) == (live["step"], live["seen"])
    assert torch.equal(state["losses"], live["losses"])
    Net().load_state_dict(state["model"])

    tool("export", saved, scratch / "model", "--only", "model")
    assert_equal(load_file(scratch / "model"), live["model"])
    assert "left out" not in tool("export", saved, scratch / "all")
    with safe_open(scratch / "all", "pt") as file:
        assert file.metadata() == {"format": "pt", "step": str(live["step"]), "seen": str(live["seen"])}
        assert torch.equal(file.get_tensor("optimizer.state.1.exp_avg"), live["moments"][1]["exp_avg"])
        assert torch.equal(file.get_tensor("losses"), live["losses"])


@pytest.mark.parametrize("kind", ["ddp", pytest.param("fsdp", marks=needs_fsdp2)])
def test_load_and_export_give_the_live_model(kind, tmp_path):
    train(tmp_path, 2, kind, 3)
    first, second = (torch.load(tmp_path / f"after-{rank}.pt") for rank in range(2))
    assert (first["step"], first["seen"], second["seen"]) == (3, 30, 33)
    assert not torch.equal(first["model"]["norm.running_mean"], second["model"]["norm.running_mean"])
    assert_holds(tmp_path / "saved", first, tmp_path)


@pytest.mark.parametrize("path", [FORMAT_2, FORMAT_2 / NEWEST], ids=["folder", "commit"])
def test_the_first_release_of_format_2_opens(path, tmp_path):
    assert_holds(path, torch.load(FORMAT_2 / "live.pt"), tmp_path)


@pytest.mark.parametrize("name", [".", NEWEST], ids=["folder", "commit"])
def test_a_checkpoint_may_be_removed_while_it_is_read(name, tmp_path, monkeypatch):
    saved = shutil.copytree(FORMAT_2, tmp_path / "saved")
    make = TENSORS.make

    def remove_and_make(*arguments, **options):
        shutil.rmtree(saved / NEWEST, ignore_errors=True)
        return make(*arguments, **options)

    monkeypatch.setattr(TENSORS, "make", remove_and_make)
    assert_equal(hvd.load(saved / name)["model"], torch.load(FORMAT_2 / "live.pt")["model"])
    assert not (saved / NEWEST).exists()


@needs_fsdp2
def test_a_larger_job_resumes_from_the_first_release_of_format_2(tmp_path):
    shutil.copytree(FORMAT_2, tmp_path / "saved")
    train(tmp_path, 3, "fsdp", 4)
    assert_equal(torch.load(tmp_path / "before-0.pt"), torch.load(FORMAT_2 / "live.pt"))
    assert torch.load(tmp_path / "before-1.pt")["seen"] == 33
    live = torch.load(tmp_path / "after-0.pt")
    assert (live["step"], live["seen"]) == (4, 40)
    assert_holds(tmp_path / "saved", live, tmp_path)


def test_list_shows_parts_and_whole_shapes(tmp_path):
    saved = shutil.copytree(FORMAT_2, tmp_path / "saved")
    shutil.copytree(FIRST_RELEASE, saved, dirs_exist_ok=True)
    head, parts, single = (line.split() for line in tool("list", saved).splitlines())
    size = sum(part.stat().st_size for part in (saved / NEWEST).iterdir())
    assert (head[-1], single[0], single[-1]) == ("PARTS", "126", "-")
    assert parts[:2] + parts[-2:] == ["3", str(size), NEWEST, "2"]
    lines = {" ".join(line.split()) for line in tool("list", saved / NEWEST).splitlines()}
    assert lines >= {
        "model.head.weight F32 [7, 5]",
        "model.norm.running_mean F32 [5] (of rank 0)",
        "seen - 30 (of rank 0)",
        "step - 3",
    }
    assert tool("verify", saved).count("is whole") == 2


@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_a_missing_or_damaged_part_is_named(harm, tmp_path):
    commit = shutil.copytree(FORMAT_2, tmp_path / "saved") / NEWEST
    first, second = sorted(commit.iterdir())
    data = bytearray(second.read_bytes())
    data[len(data) // 2] ^= 1
    second.write_bytes(data[:-1] if harm == "cut" else data)
    cause = f"its file {second.name} is damaged"
    if harm == "remove":
        second.unlink()
        cause = "it has no part from rank 1 of 2"
        assert f"incomplete: {cause}" in tool("list", commit.parent)

    for path in (commit, commit.parent):
        assert f"{commit} is damaged: {cause}" in tool("verify", path, status=1)
        assert cause in tool("export", path, tmp_path / "none", status=1)
    with pytest.raises(ValueError, match=cause):
        hvd.load(commit)
    assert f"{first} is whole" in tool("verify", first)
    assert "one rank's part" in tool("export", first, tmp_path / "none", status=1)
    assert not (tmp_path / "none").exists()
