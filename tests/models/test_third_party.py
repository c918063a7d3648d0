"""Checkpoints of other projects, with random weights, against spandrel's own output."""

import pytest
import torch
from safetensors.torch import save_file

import cdsr
from cdsr.files.samples import load_sample
from cdsr.models import third_party

spandrel = pytest.importorskip("spandrel")

from spandrel.architectures import DAT, ESRGAN, HAT, SPAN, Compact, DnCNN, SwinIR  # noqa: E402

LR = load_sample("cat", 24)[..., :13]
TRANSFORMER = {"embed_dim": 12, "depths": [2], "num_heads": [2], "upsampler": "pixelshuffle"}
NETWORKS = {
    "ESRGAN": lambda: ESRGAN.ESRGAN(num_filters=8, num_blocks=1, scale=8),
    "Compact": lambda: Compact.Compact(num_in_ch=3, num_out_ch=3, num_feat=8, num_conv=2, upscale=2),
    "SwinIR": lambda: SwinIR.SwinIR(img_size=16, window_size=8, upscale=3, **TRANSFORMER),
    "HAT": lambda: HAT.HAT(img_size=16, window_size=8, upscale=2, squeeze_factor=4, **TRANSFORMER),
    "DAT": lambda: DAT.DAT(img_size=16, embed_dim=64, depth=[2], num_heads=[2], split_size=[4, 8], upscale=2),
    "SPAN": lambda: SPAN.SPAN(num_in_ch=3, num_out_ch=3, feature_channels=8, upscale=2),
    "DnCNN": lambda: DnCNN.DnCNN(in_nc=1, out_nc=1, nc=8, nb=17, act_mode="R"),
}


def make_state(name):
    torch.manual_seed(0)
    return NETWORKS[name]().state_dict()


@pytest.mark.parametrize("name", NETWORKS)
def test_upscale_matches_spandrel_and_survives_saving(tmp_path, name):
    torch.save({"params_ema": make_state(name)}, tmp_path / "model.pth")
    reference = spandrel.ModelLoader().load_from_file(tmp_path / "model.pth")
    expected = torch.cat([reference(x.clone()) for x in LR.split(reference.input_channels, 1)], 1)
    random_state = torch.get_rng_state()
    model = cdsr.load(tmp_path / "model.pth")
    assert model.architecture == name and torch.equal(torch.get_rng_state(), random_state)
    cdsr.save(model, tmp_path / "model.safetensors")
    for candidate in model, tmp_path / "model.safetensors":
        torch.testing.assert_close(cdsr.upscale(LR, model=candidate), expected, atol=1e-4, rtol=0)


def test_tiles_match_the_whole_image(tmp_path):
    torch.save(make_state("SwinIR"), tmp_path / "model.pth")
    lr = load_sample("cat", 128)[..., :16, :]
    whole, tiled = (cdsr.upscale(lr, model=tmp_path / "model.pth", tile=tile) for tile in (128, 21))
    torch.testing.assert_close(tiled, whole, atol=1e-5, rtol=0)


def add_prefix(state, prefix):
    return {prefix + key: value for key, value in state.items()}


@pytest.mark.parametrize(
    "write",
    [
        save_file,
        lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
        lambda state, path: torch.save({key: value.half() for key, value in state.items()}, path),
        lambda state, path: torch.save({"params": add_prefix(state, "module.")}, path),
        lambda state, path: torch.save({"params": make_state("SPAN"), "params_ema": state}, path),
        lambda state, path: torch.save({"epoch": 1, "state_dict": add_prefix(state, "_orig_mod.module.")}, path),
    ],
    ids=["safetensors", "not zip", "float16", "params", "params_ema", "state_dict"],
)
def test_every_common_layout_loads(tmp_path, write):
    write(state := make_state("Compact"), tmp_path / "model.bin")
    torch.testing.assert_close(cdsr.load(tmp_path / "model.bin").network.state_dict(), state, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda state: {"weight": torch.zeros(3)}, "no architecture that cdsr or spandrel recognises"),
        (lambda state: state | {"body.2.weight": torch.zeros(1)}, "does not fit"),
        (lambda state: state | {"body.0.weight": torch.zeros(1).expand(10**5, 3, 3, 3)}, "far larger network"),
        (lambda state: Compact.Compact(num_in_ch=4, num_out_ch=4, num_conv=1).state_dict(), "from 4 to 4 channels"),
    ],
)
def test_an_unusable_checkpoint_is_refused(tmp_path, change, cause):
    torch.save(change(make_state("Compact")), tmp_path / "model.pth")
    with pytest.raises(cdsr.CdsrError, match=f"model.pth.*{cause}"):
        cdsr.load(tmp_path / "model.pth")


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    torch.save(make_state("Compact"), tmp_path / "model.pth")
    monkeypatch.setattr(third_party, "find_spec", lambda name: None)
    with pytest.raises(cdsr.CdsrError, match=r"pip install 'cdsr\[checkpoints\]'"):
        cdsr.load(tmp_path / "model.pth")
