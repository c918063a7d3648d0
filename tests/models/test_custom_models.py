"""A user's own network, registered as a class or wrapped as an instance, works wherever a built-in one does."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import cdsr
from cdsr.cli.main import main
from cdsr.files.samples import get_sample_path, load_sample
from cdsr.maths.resample import resize
from cdsr.models import registry, wrapping
from cdsr.models.base import SRModel

LR = load_sample("cat", 24)[..., :19]


class SubPixel(nn.Module):
    """Has the habits of research code: `item` in the constructor, `view`, a tied weight and an in-place change."""

    def __init__(self, scale, width=4, gain=0.1, mean=(0.5, 0.5, 0.5), activation=nn.ReLU):
        super().__init__()
        assert isinstance(mean, tuple) and torch.linspace(0, 1, 2)[1].item() == 1
        self.scale, self.gain = scale, gain
        self.first, self.activation = nn.Conv2d(3, width, 3, padding=1), activation()
        self.last = self.tied = nn.Conv2d(width, 3 * scale**2, 3, padding=1)

    def forward(self, x):
        base = F.interpolate(x, scale_factor=self.scale)
        x -= 0.5
        features = self.first(x)
        features = self.activation(features.view(len(x), -1)).view_as(features)
        return base + self.gain * F.pixel_shuffle(self.last(features), self.scale)


class Sharpen(SRModel):
    def __init__(self, scale, **options):
        super().__init__(scale)
        self.conv = nn.Conv2d(3, 3, **options)

    def restore(self, lr, prior):
        return self.conv(resize(lr, self.scale))


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    monkeypatch.setattr(wrapping, "_TEMPLATES", {})
    torch.manual_seed(0)


def reload(model, directory):
    cdsr.save(model, directory / "model.safetensors")
    return cdsr.load(directory)


@pytest.mark.parametrize("scale", [1, 3, 8])
def test_a_registered_class_is_built_saved_loaded_and_tiled(tmp_path, scale):
    cdsr.register_architecture("mine", SubPixel, options={"gain": 0.2}, halo=2)
    model, before = cdsr.build("mine", scale, width=5).eval(), LR.clone()
    loaded = reload(model, tmp_path)
    assert loaded.options == {"width": 5, "gain": 0.2, "mean": [0.5] * 3} and torch.equal(loaded(LR), model(LR))
    torch.testing.assert_close(cdsr.upscale(LR, model=tmp_path, tile=8), model(LR).clamp(0, 1), atol=1e-5, rtol=0)
    assert torch.equal(LR, before)


def test_a_registered_subclass_of_srmodel_is_not_wrapped(tmp_path):
    cdsr.register_architecture("sharpen", Sharpen)
    model = cdsr.build("sharpen", 2, kernel_size=3, padding=1)
    loaded = reload(model, tmp_path)
    assert isinstance(loaded, Sharpen) and torch.equal(loaded(LR), model(LR))


def test_a_registered_class_is_trained_and_evaluated(tmp_path):
    cdsr.register_architecture("mine", SubPixel)
    (data := tmp_path / "data").mkdir()
    Image.open(get_sample_path("cat")).resize((64, 64)).save(data / "cat.png")
    cdsr.train("mine", data, tmp_path / "run", scale=2, steps=3, batch=2, patch=8, optimizer="adam", val=data)
    assert cdsr.load(tmp_path / "run").card["steps"] == 3
    assert 15 < cdsr.evaluate(tmp_path / "run", data).results[0].psnr < 40


@pytest.mark.parametrize(
    "wrap", [lambda module: module, nn.DataParallel, lambda module: nn.DataParallel(torch.compile(module))]
)
def test_a_wrapped_instance_is_saved_and_loaded(tmp_path, wrap):
    network = SubPixel(2, width=3, gain=0.3)
    model = cdsr.wrap_model(wrap(network))
    assert model.network is network and torch.equal(model(LR), expected := network(LR.contiguous().clone()))
    cdsr.wrap_model(SubPixel(2, width=3, gain=0.7))  # the same class and shapes, and another function
    assert torch.equal(reload(model, tmp_path)(LR), expected) and network.training

    wrapping._TEMPLATES.clear()  # as in a new process
    with pytest.raises(cdsr.CdsrError, match="first call cdsr.wrap_model"):
        cdsr.load(tmp_path)
    cdsr.wrap_model(SubPixel(2, width=3, gain=0.3), scale=2)
    assert torch.equal(cdsr.load(tmp_path)(LR), expected)


def test_a_built_in_model_is_unwrapped(tmp_path):
    model = cdsr.build("dwsr", depth=2, width=2)
    assert cdsr.wrap_model(nn.DataParallel(model), scale=4) is model
    assert reload(nn.DataParallel(model), tmp_path).options == model.options


@pytest.mark.parametrize("height, width", [(1, 1), (3, 17), (16, 16), (21, 9)])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_network_gets_only_inputs_that_meet_its_constraints(height, width, channels):
    def check_input(module, inputs):
        assert inputs[0].shape[1] == channels and inputs[0].shape[2] == inputs[0].shape[3] >= 10
        assert inputs[0].shape[2] % 4 == 0

    network, lr = nn.Upsample(scale_factor=2), torch.rand(2, 3, height, width)
    network.register_forward_pre_hook(check_input)
    model = cdsr.wrap_model(network, 2, multiple=4, minimum_size=10, square=True, channels=channels)
    assert torch.equal(copy.deepcopy(model)(lr), F.interpolate(lr, scale_factor=2))


def test_the_commands_see_an_entry_point(tmp_path, monkeypatch, capsys):
    (tmp_path / "plugin_network.py").write_text(
        "from torch import nn\n"
        "class Network(nn.Sequential):\n"
        "    def __init__(self, scale):\n"
        "        super().__init__(nn.Conv2d(3, 3, 1), nn.Upsample(scale_factor=scale))\n"
    )
    (metadata := tmp_path / "plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[cdsr.architectures]\nplugin = plugin_network:Network\nbroken = plugin_network:Missing\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert {"plugin", "broken"} <= set(registry.list_architectures())
    cdsr.save(cdsr.build("plugin", 2), tmp_path / "model.safetensors")
    registry._REGISTERED.clear()
    Image.fromarray(np.zeros((5, 6, 3), np.uint8)).save(tmp_path / "in.png")
    assert main(["upscale", f"{tmp_path}/in.png", "-o", f"{tmp_path}/out.png", "--model", str(tmp_path)]) == 0
    assert Image.open(tmp_path / "out.png").size == (12, 10)
    with pytest.raises(cdsr.CdsrError, match="cannot import the architecture broken from plugin_network:Missing"):
        cdsr.build("broken")


def test_a_header_cannot_make_a_registered_class_allocate_without_bound(tmp_path):
    cdsr.register_architecture("mine", SubPixel)
    model = cdsr.build("mine")
    model.options["width"] = 10**9
    with pytest.raises(cdsr.CdsrError, match="far larger network"):
        reload(model, tmp_path)


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: cdsr.register_architecture("wavecd", SubPixel), "already uses that name"),
        (lambda: cdsr.register_architecture("wavecd-iso", SubPixel), "already uses that name"),
        (lambda: cdsr.register_architecture("mine", SubPixel(2)), "see cdsr.wrap_model"),
        (lambda: cdsr.register_architecture("mine", nn.Conv2d), "no argument `scale`"),
        (lambda: cdsr.register_architecture("mine", SubPixel, width=3), "unsupported constraint 'width'"),
        (lambda: cdsr.wrap_model(SubPixel, 2), "takes an instance"),
        (lambda: cdsr.wrap_model(nn.Identity()), "pass scale="),
        (lambda: cdsr.wrap_model(nn.Identity(), 2.5), "scale must be an integer"),
        (lambda: cdsr.wrap_model(SubPixel(2), 4)(LR), r"must return a float tensor of shape \(1, 3, 96, 76\)"),
        (lambda: cdsr.save(SubPixel(2), "unwritten"), "cdsr.wrap_model"),
    ],
)
def test_misuse_names_its_cause(call, cause):
    with pytest.raises(cdsr.CdsrError, match=cause):
        call()
