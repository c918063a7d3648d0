"""Every architecture is plain PyTorch: hooks fire, inputs stay intact, and `forward` is one graph on one device."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import cdsr
from cdsr.models.registry import ARCHITECTURES

SMALL_OPTIONS = {
    "dwsr": {"width": 8, "depth": 3},
    "mwcnn": {"widths": (8, 8)},
    "cdformer": {"width": 12, "groups": 1, "blocks": 3, "heads": 2, "prior": 4, "steps": 2}
    | {"encoder_width": 2, "encoder_blocks": 1, "denoiser_width": 4, "denoiser_depth": 2},
    "wavecd": {"width": 32, "blocks": 1, "encoder": 2, "steps": 2},
}
VARIANTS = {name: (name, {}) for name in ARCHITECTURES} | {
    "wavecd-attention": ("wavecd", {"attention_windows": [4]}),
    "wavecd-cdrbs": ("wavecd", {"cdrbs": 1}),
}


@pytest.fixture(params=VARIANTS)
def model(request):
    name, options = VARIANTS[request.param]
    torch.manual_seed(0)
    return cdsr.build(name, 2, **SMALL_OPTIONS[name.split("-")[0]], **options)


@pytest.fixture(params=["train-grad", "train-no_grad", "eval-grad", "eval-no_grad"], autouse=True)
def set_modes(request, model):
    model.train(request.param.startswith("train"))
    with torch.set_grad_enabled(request.param.endswith("-grad")):
        yield


@pytest.mark.parametrize("batch_size", [1, 2])
def test_each_conv_and_linear_hook_fires(model, batch_size):
    layers = {name: m for name, m in model.named_modules() if isinstance(m, nn.Conv2d | nn.Linear)}
    called = set()
    for name, layer in layers.items():
        layer.register_forward_hook(lambda *_, name=name: called.add(name))
    lr = torch.rand(batch_size, 3, 9, 12)
    model(lr)
    if getattr(model, "teacher", None) is not None:
        model.teacher_prior(lr, torch.rand(batch_size, 3, 18, 24))
    assert called == layers.keys()


def test_no_module_mutates_its_input(model):
    inputs = []
    for name, layer in model.named_modules():

        def record_inputs(_, arguments, name=name):
            inputs.extend((name, x, x.detach().clone()) for x in arguments if isinstance(x, torch.Tensor))

        layer.register_forward_pre_hook(record_inputs)
    model(torch.rand(1, 3, 9, 12))
    assert inputs and not {name for name, x, original in inputs if not torch.equal(x, original)}


def test_compile_traces_one_graph(model):
    lr = torch.rand(2, 3, 9, 12)
    torch.compiler.reset()
    results = []
    for function in model, torch.compile(model, fullgraph=True, backend="eager"):
        torch.manual_seed(0)
        results.append(function(lr))
    torch.testing.assert_close(*results)


class HostTensorRecorder(TorchDispatchMode):
    """Records the operators that wrap Python or NumPy data, or that create a tensor on the default device, "meta"."""

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator is torch.ops.aten.lift_fresh.default or getattr(result, "is_meta", False):
            self.operators.append(operator)
        return result


def list_host_operators(function, x):
    with torch.device("meta"), HostTensorRecorder() as recorder:
        function(x)
    return recorder.operators


def test_forward_builds_no_tensor_from_a_host_constant(model):
    lr = torch.rand(2, 3, 9, 12)
    assert list_host_operators(lambda x: x.new_tensor([1.0]), lr) and list_host_operators(lambda _: torch.ones(2), lr)
    assert not list_host_operators(model, lr)
