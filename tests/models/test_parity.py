"""CDFormer against what its authors' code computes, through a checkpoint in their format.

`data/cdformer_x2.npz` holds the outputs of the released code (I2-Multimedia-Lab/CDFormer at 906422d, float32, CPU) for
the weights of `make_released_state(2)` and a crop of scikit-image's astronaut, and the table of a checkpoint's keys.
The outputs for ×3 and ×4, with those of each block, are in the reference data beside the checkout.
"""

import copy
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import cdsr
from cdsr.fastpath.precision import disable_tf32
from cdsr.models.cdformer_checkpoint import load_cdformer_checkpoint

TOLERANCE = 1e-5
FIXTURE = Path(__file__).parents[1] / "data/cdformer_x2.npz"
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def compute_relative_error(actual, expected):
    assert actual.shape == expected.shape
    return float((actual.detach() - expected).norm() / expected.norm())


def count_parameters(*modules):
    return sum(p.numel() for module in modules for p in module.parameters())


def make_seeded_values(key, shape):
    """Normal values seeded by `key`, and scaled so that every layer affects the output."""
    key = key.replace("netG.model.", "denoise.").replace("netG.condition.", "condition.")
    normal = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
    if key.endswith(("running_var", "temperature")):
        return (6 if key.endswith("temperature") else 1) * np.exp(0.3 * normal)
    if key.endswith(("bias", "running_mean")):
        return 0.1 * normal
    if len(shape) == 1:
        return 1 + 0.1 * normal
    gains = [
        (".body." in key or ".cdim" in key, 0.7),
        (not key.startswith("SR."), 1.4),
        (".pos3." in key, 3),
        (key.endswith(("proj.weight", "fc2.weight", "conv_last.weight")), 0.5),
    ]
    return next((gain for applies, gain in gains if applies), 1) * normal / np.sqrt(np.prod(shape[1:]))


def make_released_state(scale, with_teacher=False):
    """A full-size state dict with the released keys and shapes. Buffers that follow from the architecture are zeros."""
    state = {}
    for line in np.load(FIXTURE)["checkpoint_keys"].tobytes().decode().splitlines()[1:]:
        key, scales, sizes, dtype, kind = line.split("\t")
        if str(scale) in scales and (with_teacher or not key.startswith("encoder.")):
            shape = tuple(int(size) for size in sizes.split("x") if size)
            if kind == "derived":
                state[key] = torch.zeros((), dtype=getattr(torch, dtype)).expand(shape)
            else:
                state[key] = torch.from_numpy(make_seeded_values(key, shape).astype(dtype))
    return state


def load_reference(path, device="cpu"):
    arrays = {name: torch.from_numpy(array).to(device) for name, array in np.load(path).items()}
    return arrays | {"lr": arrays["lr"] / 255, "hr": arrays["hr"] / 255}


@pytest.fixture(autouse=True)
def use_exact_float32():
    with disable_tf32():
        yield


@pytest.fixture(scope="module", params=[2, 3, 4], ids="x{}".format)
def checkpoint(request, tmp_path_factory):
    """The loaded model with E_GT, by device and form, and the path of the reference arrays of its scale."""
    scale = request.param
    reference = FIXTURE if scale == 2 else request.getfixturevalue("shared") / f"reference/cdformer_x{scale}.npz"
    path = tmp_path_factory.mktemp("released") / "model_1200.pt"
    torch.save(make_released_state(scale, with_teacher=True), path)
    model = cdsr.load(path)
    path.unlink()
    assert (model.architecture, model.scale, model.training) == ("cdformer", scale, False)
    models = {(device, "plain"): copy.deepcopy(model).to(device) for device in DEVICES}
    models |= {(device, "optimized"): cdsr.optimize_for_inference(models[device, "plain"]) for device in DEVICES}
    return models, reference


@pytest.fixture(params=[(d, form) for d in DEVICES for form in ("plain", "optimized")], ids="-".join)
def case(request, checkpoint):
    """The plain or the optimised model on one device, and the reference arrays."""
    (device, form), (models, reference) = request.param, checkpoint
    return models[device, form], load_reference(reference, device)


@pytest.fixture(params=[False, True], ids=["no_grad", "grad"])
def with_grad(request):
    with torch.set_grad_enabled(request.param):
        yield request.param


def test_encoders_and_chain(case, with_grad):
    model, reference = case
    teacher_prior = model.teacher_prior(reference["lr"], reference["hr"])
    assert compute_relative_error(teacher_prior, reference["teacher_prior"]) < TOLERANCE
    condition = model.condition(reference["lr"])
    assert compute_relative_error(condition, reference["condition"]) < TOLERANCE
    chain = model.diffusion.chain(condition, reference["z_T"], reference["step_noise"])
    for actual, expected in zip(chain, reference["chain"], strict=True):
        assert compute_relative_error(actual, expected) < TOLERANCE


@torch.no_grad()
def test_estimate_is_the_chain_on_the_whole_image(case):
    model, reference = case
    noise = model.diffusion.fixed_noise
    expected = model.diffusion.chain(reference["condition"], noise[0], noise[1:])[-1]
    assert compute_relative_error(model.estimate_prior(reference["lr"]), expected) < TOLERANCE


def test_sr_and_blocks(case, with_grad):
    model, reference = case
    outputs, hooks = {}, []
    for g, group in enumerate(model.groups):
        for b, block in enumerate(group.blocks):

            def record_output(block, inputs, output, name=f"group{g}_block{b}"):
                outputs[name] = output.detach()[..., ::15].permute(0, 3, 1, 2).clone()

            hooks.append(block.register_forward_hook(record_output))
    with torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: None):  # no backward pass follows
        sr = model(reference["lr"].clone().requires_grad_(with_grad), prior=reference["chain"][-1])
    for hook in hooks:
        hook.remove()
    for name in (name for name in reference if name.startswith("group")):
        assert compute_relative_error(outputs[name], reference[name]) < TOLERANCE, name
    assert sr.requires_grad == with_grad and compute_relative_error(sr, reference["sr"]) < TOLERANCE


@pytest.mark.parametrize("name, sr_network", [("cdformer", 21_437_571), ("cdformer-s", 8_074_623)])
def test_parameter_counts(name, sr_network):
    model = cdsr.build(name)
    parts = model.teacher, model.condition, model.diffusion
    assert [count_parameters(part) for part in parts] == [2_583_424, 1_314_688, 460_544]
    assert count_parameters(model) - count_parameters(*parts) == sr_network


@pytest.fixture(scope="module")
def published():
    """A ×2 state as the authors publish it: without E_GT."""
    return make_released_state(2)


def test_checkpoint_without_teacher(published, tmp_path):
    torch.save(published, tmp_path / "model_1200.pt")
    before = torch.get_rng_state()
    model = cdsr.load(tmp_path / "model_1200.pt")
    assert torch.equal(before, torch.get_rng_state())
    reference, optimized = load_reference(FIXTURE), cdsr.optimize_for_inference(model)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # the public fallback of each oneDNN operator
        sr = optimized(reference["lr"], prior=reference["chain"][-1])
    assert compute_relative_error(sr, reference["sr"]) < TOLERANCE
    with pytest.raises(cdsr.CdsrError, match="no teacher"):
        model.teacher_prior(reference["lr"], reference["hr"])
    with pytest.raises(cdsr.CdsrError, match="scale 2, not 4"):
        cdsr.load(tmp_path / "model_1200.pt", scale=4)


FC1 = "SR.layers.0.blocks.1.ffn.fc1.bias"


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({FC1: None}, "no tensor for groups.0.blocks.1.ffn.fc1.bias"),
        ({FC1: torch.zeros(7)}, rf"{FC1} is \(7,\), not \(720,\)"),
        ({FC1: torch.full((720,), torch.nan)}, f"not finite, in {FC1}"),
        ({"SR.layers.6.conv.bias": torch.zeros(180)}, "has no SR.layers.6.conv.bias"),
        ({"SR.conv_first.bias": torch.zeros(60)}, "has width 60"),
        ({"SR.upsample.0.bias": torch.zeros(1600)}, "none of the scales"),
        ({"SR.conv_first.bias": None}, "not a released CDFormer checkpoint"),
    ],
)
def test_mismatched_checkpoint_is_rejected(published, changes, cause):
    state = {key: value for key, value in (published | changes).items() if value is not None}
    with pytest.raises(cdsr.CdsrError, match=cause) as caught:
        load_cdformer_checkpoint("model.pt", state)
    assert "\n" not in str(caught.value)
