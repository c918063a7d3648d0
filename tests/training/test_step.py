"""One update: the batched optimiser, loss scaling, and what a CUDA graph needs of a step."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import cdsr
from cdsr.training import soap
from cdsr.training.dataset import ImageDataset
from cdsr.training.initialization import initialize_model
from cdsr.training.loop import Trainer
from cdsr.training.monitor import read_log
from cdsr.training.recipes import find_recipe
from cdsr.training.soap import BatchedSOAP
from cdsr.training.sources import find_training_images

SMALL = {
    "wavecd": {"width": 32, "blocks": 1, "encoder": 2, "attention_windows": [4]},
    "cdformer-tiny": {"width": 8, "groups": 1, "encoder_width": 2, "drop_path": 0.2},
    "dwsr-dwa": {"depth": 3, "width": 4},
    "mwcnn": {"widths": [4, 4, 4]},
}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def make_trainer(name, data, device="cpu", execution="eager", **changes):
    recipe = find_recipe(name, "cuda", **{"options": SMALL[name], "batch": 2, "patch": 8, "stage1": 0.5} | changes)
    return Trainer(initialize_model(recipe), recipe, ImageDataset(find_training_images(data), 32), device, execution)


def fit_correlated_inputs(refresh):
    torch.manual_seed(0)
    rotation, layer = torch.linalg.qr(torch.randn(20, 20)).Q, nn.Linear(20, 5)
    x = torch.randn(400, 20) * torch.logspace(0, -2, 20) @ rotation
    y, optimizer = x @ torch.randn(20, 5), BatchedSOAP(layer.parameters(), 0.1, (0.9, 0.95))
    for step in range(150):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 150)
        optimizer.zero_grad()
        (loss := (layer(x) - y).square().mean()).backward()
        optimizer.step()
        if refresh and step % 3 == 0:
            optimizer.refresh_bases()
    return loss.item(), optimizer


def test_refreshed_bases_are_orthogonal_and_speed_up_an_ill_conditioned_problem():
    (adam_loss, _), (soap_loss, optimizer) = fit_correlated_inputs(False), fit_correlated_inputs(True)
    assert soap_loss < adam_loss / 1.5
    for basis in optimizer.buckets[0].bases.values():
        torch.testing.assert_close(basis[0].T @ basis[0], torch.eye(basis.shape[1]), atol=1e-4, rtol=0)


def test_batched_soap_skips_a_long_axis_and_parameters_without_a_gradient(monkeypatch):
    monkeypatch.setattr(soap, "MAX_BASIS_SIZE", 16)
    used, unused = nn.Parameter(torch.ones(4, 40)), nn.Parameter(torch.ones(4, 4))
    optimizer = BatchedSOAP([used, unused], 0.1, (0.9, 0.99), weight_decay=0.5)
    used.grad = torch.ones_like(used)
    optimizer.step()
    optimizer.refresh_bases()
    assert list(optimizer.buckets[0].bases) == [0] and (unused == 1).all()
    torch.testing.assert_close(used.data, torch.full_like(used, 1 - 0.1 - 0.1 * 0.5))


def test_batched_soap_resumes_bit_for_bit(data):
    uninterrupted, resumed = (make_trainer("cdformer-tiny", data, steps=4) for _ in range(2))
    for metrics in uninterrupted:
        if metrics["step"] == 1:
            resumed.load_state_dict(copy.deepcopy(uninterrupted.state_dict()))
    assert len(list(resumed)) == 3
    torch.testing.assert_close(resumed.model.state_dict(), uninterrupted.model.state_dict(), rtol=0, atol=0)


def test_an_fp16_overflow_halves_the_loss_scale_and_keeps_the_weights_finite(data):
    trainer = make_trainer("dwsr-dwa", data, loss=lambda sr, hr: 1e4 * (sr - hr).abs().sum())
    trainer.update.dtype = torch.float16
    trainer.update.loss_scale.fill_(4096)
    trainer.train_step()
    assert trainer.update.loss_scale == 2048 and all(p.isfinite().all() for p in trainer.model.parameters())


class HostAccessRecorder(TorchDispatchMode):
    """Records the operators that on CUDA would synchronise with the host, or copy a tensor from it."""

    NAMES = {"_local_scalar_dense", "nonzero", "equal", "is_nonzero", "masked_select", "_unique2", "lift_fresh"}

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket.__name__ in self.NAMES:
            self.operators.append(str(function))
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("stage", [1, 2])
@pytest.mark.parametrize("name", SMALL)
def test_a_step_makes_no_host_synchronisation_or_copy(data, name, stage):
    trainer = make_trainer(name, data, precision="float32")
    batch, _ = trainer.sampler.get_batch(0, stage)
    trainer.update(batch, stage, 1e-3, step=17)
    with HostAccessRecorder() as recorder:
        outputs = trainer.update(batch, stage, 1e-3, step=19)
        assert recorder.operators == []
        outputs[0].item(), torch.tensor([1.0])
    assert len(recorder.operators) == 2


class RecordedGraph(TorchDispatchMode):
    """A stand-in for a CUDA graph on the CPU: it replays the recorded operators on the same tensors, without Python."""

    def __init__(self):
        super().__init__()
        self.calls, self.replay_count = [], 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function.namespace == "aten" and not function.is_view:
            self.calls.append((function, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        self.replay_count += 1
        for function, args, kwargs, result in self.calls if self.replay_count > 1 else []:  # recording ran them once
            for target, value in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                if isinstance(target, torch.Tensor) and target is not value:
                    target.data.copy_(value)


@pytest.mark.parametrize("name", ["wavecd", "dwsr-dwa"])
def test_replayed_steps_in_blocks_equal_eager_steps(data, name, monkeypatch):
    stand_ins = {"CUDAGraph": RecordedGraph, "graph": lambda graph, **_: graph, "stream": nullcontext}
    for attribute, value in (stand_ins | {"synchronize": lambda: None}).items():
        monkeypatch.setattr(torch.cuda, attribute, value)
    eager, replayed = (make_trainer(name, data, steps=12, precision="float32") for _ in range(2))
    eager.sampler.block_length = replayed.sampler.block_length = 8
    replayed.update.stream = "stream"
    expected, groups = [eager.train_step()["total"] for _ in range(12)], [replayed.train_steps() for _ in range(3)]
    assert [len(group) for group in groups] == [1, 7, 4] and replayed.progress == 1
    assert [graphed.graph.replay_count for graphed in replayed.update.graphs.values()] == [4, 4]
    assert [metrics["total"] for group in groups for metrics in group] == pytest.approx(expected, rel=1e-4)


@needs_cuda
@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("optimizer", ["batched-soap", "adam", "soap"])
def test_a_cuda_graph_gives_the_losses_of_eager_steps(data, name, optimizer):
    settings = {"steps": 16, "precision": "float32", "optimizer": optimizer, "lr": 3e-4}
    eager, graph = ([m["total"] for m in make_trainer(name, data, "cuda", e, **settings)] for e in ("eager", "graph"))
    assert graph == pytest.approx(eager, rel=0.02)


@needs_cuda
def test_cuda_steps_and_their_batches_make_no_host_synchronisation(data):
    trainer = make_trainer("wavecd", data, "cuda", "graph", downscale=1.6, recolor=0.15, picks=2)
    while trainer.step < 64:
        trainer.train_steps()
    rng_state = torch.cuda.get_rng_state()
    torch.cuda.set_sync_debug_mode("error")
    try:
        outputs = [trainer.queue_step()[2] for _ in range(70)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(outputs).isfinite().all() and torch.equal(torch.cuda.get_rng_state(), rng_state)


@needs_cuda
@pytest.mark.parametrize("name", ["cdformer-tiny", "wavecd"])
def test_cuda_trains_both_stages_and_the_cpu_can_resume_the_run(name, tmp_path):
    def stop(metrics):
        if metrics["step"] == 598:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cdsr.train(name, out=tmp_path, steps=600, callbacks=[stop], checkpoint_every=598)
    cdsr.train(name, out=tmp_path, steps=600, device="cpu")
    log = read_log(tmp_path)
    scores = log["val_psnr"][log["val_psnr"] > 0]
    assert log["step"].tolist() == list(range(1, 601)) and set(log["stage"]) == {1, 2} and scores[-1] > scores[0] + 0.2
