"""Whole training runs: nothing is lost, and no two runs mix."""

import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from accelerate import PartialState

import cdsr
from cdsr.cli.main import main
from cdsr.models.registry import ARCHITECTURES
from cdsr.training import loop
from cdsr.training.monitor import read_log
from cdsr.training.recipes import find_recipe
from cdsr.training.run_directory import RunDirectory, read_checkpoint

# Batch norm, dropped paths and diffusion noise are all used, and step 21 refreshes SOAP's eigenbases.
SMALL = {"width": 8, "groups": 1, "encoder_width": 2, "prior": 4, "denoiser_width": 8, "drop_path": 0.2}
SETTINGS = {"steps": 24, "stage1": 0.5, "batch": 2, "patch": 8, "options": SMALL, "checkpoint_every": 4}
SETTINGS |= {"device": "cpu"}


@pytest.fixture(scope="module")
def run(data, val):
    return lambda out, **changes: cdsr.train("cdformer-tiny", data, out, val=val, **SETTINGS | changes)


@pytest.fixture(scope="module")
def uninterrupted(run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    run(directory)
    return directory


def assert_same_run(directory, other):
    torch.testing.assert_close(cdsr.load(directory).state_dict(), cdsr.load(other).state_dict(), rtol=0, atol=0)
    columns = ["step", "stage", "lr", "total"]
    assert read_log(directory)[columns].tolist() == read_log(other)[columns].tolist()


def make_script(body, data, val, out):
    call = f"model = cdsr.train('cdformer-tiny', {str(data)!r}, {str(out)!r}, val={str(val)!r}, **{SETTINGS})"
    return f"import os, signal, torch, cdsr\ntorch.set_num_threads({torch.get_num_threads()})\n" + body.format(
        train=call
    )


def patch_step(monkeypatch, step, action):
    original = loop.Trainer.queue_step

    def queue_step(self):
        if self.step == step:
            action(self)
        return original(self)

    monkeypatch.setattr(loop.Trainer, "queue_step", queue_step)


KILL_AT_STEP = """
from cdsr.training.loop import Trainer
original = Trainer.queue_step
Trainer.queue_step = lambda self: os.kill(os.getpid(), signal.SIGKILL) if self.step == %d else original(self)
{train}
"""
KILL_IN_SAVE = """
from pathlib import Path
original = Path.write_bytes
def write_half(self, content):
    if self.suffix != ".pt":
        return original(self, content)
    original(self, content[: len(content) // 2])
    os.kill(os.getpid(), signal.SIGKILL)
Path.write_bytes = write_half
{train}
"""


def test_a_run_killed_repeatedly_ends_bit_identical(run, uninterrupted, data, val, tmp_path):
    for body, saved in [(KILL_AT_STEP % 6, 4), (KILL_IN_SAVE, 4), (KILL_AT_STEP % 13, 12)]:  # stage 2 begins after 12
        killed = subprocess.run([sys.executable, "-c", make_script(body, data, val, tmp_path)], capture_output=True)
        assert killed.returncode == -signal.SIGKILL, killed.stderr.decode()
        assert RunDirectory(tmp_path).restore()["trainer"]["step"] == saved
    run(tmp_path)
    assert_same_run(tmp_path, uninterrupted)
    assert sorted(p.name for p in tmp_path.iterdir()) == sorted(p.name for p in uninterrupted.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_saves(run, uninterrupted, tmp_path, monkeypatch, request, number):
    handler = signal.signal(number, signal.default_int_handler)  # the test runner may ignore the signal
    request.addfinalizer(lambda: signal.signal(number, handler))
    patch_step(monkeypatch, 9, lambda _: signal.raise_signal(number))
    with pytest.raises(KeyboardInterrupt, match="saved at step 10"):
        run(tmp_path)
    assert signal.getsignal(number) is signal.default_int_handler
    assert cdsr.load(tmp_path / "latest.safetensors").card["steps"] == 10
    run(tmp_path)
    assert_same_run(tmp_path, uninterrupted)


def test_a_non_finite_loss_keeps_the_good_checkpoint(run, uninterrupted, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch_step(patch, 7, lambda trainer: trainer.model.conv_first.bias.data.fill_(torch.nan))
        with pytest.raises(cdsr.CdsrError, match="not finite at step 8"):
            run(tmp_path)
    run(tmp_path)
    assert_same_run(tmp_path, uninterrupted)


def test_an_update_that_makes_the_output_non_finite_is_not_saved(run, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "get_learning_rate", lambda recipe, progress: 1e30 if progress > 6.5 / 24 else 1e-3)
    with pytest.raises(cdsr.CdsrError, match="no longer finite"):
        run(tmp_path)
    assert RunDirectory(tmp_path).restore()["trainer"]["step"] == 4


def test_a_full_disk_keeps_the_good_checkpoint(run, tmp_path, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    patch_step(monkeypatch, 6, lambda _: monkeypatch.setattr(Path, "write_bytes", write_half))
    with pytest.raises(cdsr.CdsrError, match="No space left"):
        run(tmp_path)
    assert RunDirectory(tmp_path).restore()["trainer"]["step"] == 4


def test_a_different_run_is_refused_and_unchanged(run, uninterrupted, val, tmp_path):
    before = {path: path.read_bytes() for path in uninterrupted.iterdir()}
    with pytest.raises(cdsr.CdsrError, match="steps is 24, not 30; .*seed is 0, not 1"):
        run(uninterrupted, steps=30, seed=1)
    with pytest.raises(cdsr.CdsrError, match="photos is '2 images"):
        cdsr.train("cdformer-tiny", val, uninterrupted, **SETTINGS)
    assert {path: path.read_bytes() for path in uninterrupted.iterdir()} == before
    (tmp_path / "model.safetensors").write_text("someone's work")
    with pytest.raises(cdsr.CdsrError, match="not from this run"):
        run(tmp_path)


def test_a_finished_run_is_not_trained_again(run, uninterrupted, monkeypatch):
    before = (uninterrupted / "model.safetensors").read_bytes()
    monkeypatch.delattr(loop.Trainer, "queue_step")
    assert not run(uninterrupted).training
    assert (uninterrupted / "model.safetensors").read_bytes() == before


def test_a_run_keeps_its_recipe_and_card(uninterrupted):
    recipe = find_recipe(uninterrupted)
    assert recipe == find_recipe(uninterrupted / "model.safetensors") and recipe.steps == 24
    card = cdsr.load(uninterrupted).card
    assert card["steps"] == 24 and card["val_psnr"] == pytest.approx(read_log(uninterrupted)["val_psnr"][-1])
    assert str(uninterrupted.parent) not in json.dumps(card)


def test_a_checkpoint_is_never_unpickled(run, uninterrupted, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    shutil.copy(uninterrupted / "run.json", tmp_path)
    torch.save({"format": 1, "trainer": Payload()}, tmp_path / "checkpoint.pt")
    with pytest.raises(cdsr.CdsrError, match="not a cdsr checkpoint"):
        run(tmp_path)
    assert not (tmp_path / "executed").exists()


def test_a_length_in_minutes_fits_both_stages_and_the_schedule(data, val, tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    original = loop.Trainer.queue_step

    def queue_step(self):
        clock.now += 0.5
        return original(self)

    monkeypatch.setattr(loop, "time", clock)
    monkeypatch.setattr(loop.Trainer, "queue_step", queue_step)
    settings = {key: value for key, value in SETTINGS.items() if key not in ("steps", "checkpoint_every")}
    cdsr.train("cdformer-tiny", data, tmp_path, val=val, minutes=0.05, **settings)
    log = read_log(tmp_path)
    assert log["seconds"].tolist() == [0.5, 1, 1.5, 2, 2.5, 3] and log["stage"].tolist() == [1, 1, 1, 2, 2, 2]
    assert log["lr"][-1] == pytest.approx(3e-3 / 6)


def test_init_moves_weights_to_another_scale(run, uninterrupted, tmp_path):
    old, new = cdsr.load(uninterrupted), run(tmp_path, init=uninterrupted, scale=3, lr=0, steps=2, options={})
    assert new.scale == 3 and new.options == old.options and new.card["continues"] == old.card
    assert torch.equal(new.conv_first.weight.cpu(), old.conv_first.weight)


@pytest.mark.parametrize("name", [*ARCHITECTURES, "cdformer-tiny-paper", "dwsr-paper", "mwcnn-paper"])
def test_the_command_trains_every_architecture(name, data, val, tmp_path):
    small = {"cdformer": "groups=1 blocks=2 encoder_blocks=1 encoder_width=4", "mwcnn": "widths=[8,8,8]"}
    options = [f"--option={option}" for option in small.get(name.split("-")[0], "").split()]
    sizes = ["--steps=5", "--batch=2", "--patch=8", "--scale=3", "--optimizer=adam"]
    assert main(["train", name, f"--data={data}", f"--val={val}", f"--out={tmp_path}", *sizes, *options]) == 0
    model, lr = cdsr.load(tmp_path), torch.rand(1, 3, 5, 7)
    torch.manual_seed(0)
    untrained = cdsr.build(model.architecture, 3, **model.options).eval()
    assert model(lr).shape == (1, 3, 15, 21) and not torch.equal(model(lr), untrained(lr))


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["esrgan"], "unknown recipe 'esrgan'"),
        (["dwsr", "--scale=5"], "unsupported scale 5"),
        (["dwsr", "--option=dept=3"], "unsupported option of dwsr 'dept'"),
        (["wavecd", "--option=dwa=maybe"], "dwa must be true or false"),
        (["dwsr", "--device=cuda:99"], "cannot train on the device"),
        (["dwsr", "--lr-data=empty"], "needs one HR directory"),
        (["dwsr", "--kernel=missing.npy"], "missing.npy"),
        (["dwsr", "--steps=0"], "steps or minutes"),
        (["dwsr", "--init=wavecd"], "does not fit"),
        (["dwsr", "--data=empty"], "no images in"),
        (["dwsr", "--data=missing"], "missing"),
    ],
)
def test_a_bad_command_gets_one_line_and_writes_nothing(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    assert main(["train", *arguments]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line and os.listdir() == ["empty"]


TWO_PROCESSES = """
from cdsr.training.run_directory import RunDirectory
from cdsr.training import sources
from cdsr.training.batches import BatchSampler
batches, writes, get_batch, save = dict(), [], BatchSampler.get_batch, RunDirectory.save
BatchSampler.get_batch = lambda self, step, stage: batches.setdefault(step, get_batch(self, step, stage))
def get_dataset_directory(name, original=sources.get_dataset_directory):
    with open("downloads", "a") as file:
        file.write(os.environ["RANK"])
    return original(name)
sources.get_dataset_directory = get_dataset_directory
RunDirectory.save = lambda *a: writes.append(save(*a))
{train}
report = dict(hr=[b.hr for b, _ in batches.values()], writes=len(writes))
report["degradations"] = [b.degradation_vector for b, _ in batches.values()]
report["weights"] = model.state_dict()
torch.save(report, "rank" + os.environ["RANK"])
"""


def test_two_processes_see_different_samples_and_agree(data, val, tmp_path):
    (tmp_path / "job.py").write_text(make_script(TWO_PROCESSES, data, val, tmp_path / "run"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(
        [sys.executable, *launch, "job.py"], cwd=tmp_path, env=os.environ | loopback, check=True, timeout=240
    )
    first, second = (torch.load(tmp_path / f"rank{rank}") for rank in (0, 1))
    for key in ("hr", "degradations"):
        assert not any(torch.equal(a, b) for a, b in zip(first[key], second[key], strict=True))
    for weights in (second["weights"], cdsr.load(tmp_path / "run").state_dict()):
        torch.testing.assert_close(weights, first["weights"], rtol=0, atol=0)
    assert (first["writes"], second["writes"]) == (6, 0)
    assert (tmp_path / "downloads").read_text().startswith("0")  # the second process finds the files
    assert read_log(tmp_path / "run")["stage"].tolist() == [1] * 12 + [2] * 12


def test_a_run_from_before_the_margin_setting_resumes_with_the_same_command(data, val, tmp_path, monkeypatch):
    def run(out, **changes):
        small = {"width": 8, "blocks": 1, "encoder": 2}
        return cdsr.train(
            "wavecd", data, out, val=val, steps=6, batch=2, patch=8, options=small, device="cpu", **changes
        )

    run(tmp_path / "reference", margin=0)
    old = tmp_path / "old"
    for step, changes in (1, {"margin": 0}), (3, {}):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch_step(patch, step, lambda _: signal.raise_signal(signal.SIGINT))
            run(old, **changes)
        if changes:
            config = json.loads((old / "run.json").read_text())
            del config["recipe"]["margin"]
            (old / "run.json").write_text(json.dumps(config))
    with pytest.raises(cdsr.CdsrError, match="margin is 0, not 3"):
        run(old, margin=3)
    run(old)
    assert_same_run(old, tmp_path / "reference")


def test_an_ignored_sighup_does_not_stop_the_run(run, tmp_path, monkeypatch, request):
    handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, handler))
    patch_step(monkeypatch, 1, lambda _: signal.raise_signal(signal.SIGHUP))
    assert run(tmp_path, steps=3).card["steps"] == 3


@pytest.fixture(scope="module")
def stopped(run, tmp_path_factory):
    """A run with checkpoints at steps 16 and 20."""

    def stop(metrics):
        if metrics["step"] == 21:
            raise KeyboardInterrupt

    directory = tmp_path_factory.mktemp("stopped")
    with pytest.raises(KeyboardInterrupt):
        run(directory, callbacks=[stop])
    return directory


def zero_bytes(path, offset):
    content = bytearray(path.read_bytes())
    content[offset : offset + 64] = bytes(len(content[offset : offset + 64]))
    path.write_bytes(content)


def test_zeroed_bytes_anywhere_in_a_checkpoint_are_detected_or_harmless(stopped, tmp_path):
    expected, detected_count = read_checkpoint(stopped / "checkpoint.pt"), 0
    size = (stopped / "checkpoint.pt").stat().st_size
    for offset in [*range(0, size, size // 20), size - 64]:
        zero_bytes(path := Path(shutil.copy(stopped / "checkpoint.pt", tmp_path)), offset)
        try:
            state = read_checkpoint(path)["trainer"]
        except cdsr.CdsrError as error:
            detected_count += str(path) in str(error)
        else:
            torch.testing.assert_close(state["objective"], expected["trainer"]["objective"], rtol=0, atol=0)
    assert detected_count >= 15


def test_a_damaged_checkpoint_is_named_and_the_previous_one_resumes(run, stopped, uninterrupted, tmp_path, capsys):
    directory = shutil.copytree(stopped, tmp_path / "run")
    zero_bytes(directory / "checkpoint.pt", 1000)
    run(directory)
    messages = capsys.readouterr().err
    assert f"{directory / 'checkpoint.pt'} is damaged" in messages and "resuming at step 16" in messages
    assert_same_run(directory, uninterrupted)


def test_two_damaged_checkpoints_are_an_error(run, stopped, tmp_path):
    directory = shutil.copytree(stopped, tmp_path / "run")
    for name in ("checkpoint.pt", "checkpoint.previous.pt"):
        zero_bytes(directory / name, 1000)
    with pytest.raises(cdsr.CdsrError, match="checkpoint.pt is damaged.*checkpoint.previous.pt is damaged"):
        run(directory)


def test_out_of_memory_is_one_line_and_a_smaller_batch_may_retry(run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(cdsr.CdsrError, match="out of memory.*lower --batch"):
        patch_step(patch, 1, lambda _: torch.empty(1 << 60, dtype=torch.uint8))
        run(tmp_path, steps=3)
    assert run(tmp_path, steps=3, batch=1).card["recipe"]["batch"] == find_recipe(tmp_path).batch == 1
    assert read_log(tmp_path)["step"].tolist() == [1, 2, 3]


def test_a_run_neither_reads_nor_changes_process_wide_state(run, uninterrupted, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "4")
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
    for module in (torch.cuda, torch.mps):
        monkeypatch.setattr(module, "manual_seed_all" if module is torch.cuda else "manual_seed", pytest.fail)
    rng_state = torch.get_rng_state()
    run(tmp_path)
    assert torch.equal(torch.get_rng_state(), rng_state) and not torch.backends.cudnn.benchmark
    assert not PartialState._shared_state
    assert_same_run(tmp_path, uninterrupted)
