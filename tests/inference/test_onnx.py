"""`cdsr export`: each shipped architecture in ONNX Runtime, at sizes that the exporter did not see."""

import logging

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import cdsr
from cdsr.cli.main import main
from cdsr.files.samples import load_sample
from cdsr.inference import exporting
from cdsr.models.base import SRModel

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.mark.parametrize("name, scale", [("wavecd", 3), ("wavecd-large", 4), ("cdformer-tiny", 4), ("dwsr-dwa-s2", 4)])
def test_a_shipped_model_exports_with_dynamic_sizes(name, scale, tmp_path, capfd):
    assert main(["export", name, "--scale", str(scale), "-o", str(path := tmp_path / "model.onnx")]) == 0
    assert not capfd.readouterr().err and list(tmp_path.iterdir()) == [path]
    assert b'.py", line' not in path.read_bytes()  # no stack traces
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, model = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]), cdsr.load(name, scale)
    assert session.get_inputs()[0].shape == ["batch", 3, "height", "width"]
    for height, width in (2, 3), (24, 16), (301, 9), (13, 100):
        lr = load_sample("astronaut")[..., 100 : 100 + height, 200 : 200 + width].contiguous()
        with torch.no_grad():
            np.testing.assert_allclose(session.run(["sr"], {"lr": lr.numpy()})[0], model(lr), atol=1e-4, rtol=0)


def test_a_wrapped_module_exports_with_its_padding_and_log_levels_are_restored(tmp_path, caplog):
    caplog.set_level(logging.WARNING, "onnxscript")
    network = nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(4, 16, 3, padding=1), nn.PixelShuffle(4))
    model = cdsr.wrap_model(network, 2, multiple=2, minimum_size=4, channels=1)
    assert exporting.export_onnx(model, tmp_path / "model.onnx") < 1e-5
    assert logging.getLogger("onnxscript").level == logging.WARNING


def test_a_graph_that_is_right_at_one_size_only_is_not_written(tmp_path):
    class Branching(SRModel):
        def restore(self, lr, prior):
            return F.interpolate(lr if lr.shape[2] > 100 else 1 - lr, scale_factor=2)

    with pytest.raises(cdsr.CdsrError, match="differs from PyTorch"):
        exporting.export_onnx(Branching(2), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_overwriting_needs_the_option_and_never_replaces_the_weights(tmp_path, capsys):
    cdsr.save(cdsr.load(), weights := tmp_path / "model.safetensors")
    before = weights.read_bytes()
    assert main(["export", "wavecd", "-o", str(weights)]) == 1 and "--overwrite" in capsys.readouterr().err
    assert main(["export", str(tmp_path), "-o", str(weights), "--overwrite"]) == 1
    assert "never replaced" in capsys.readouterr().err and weights.read_bytes() == before


def test_the_missing_extra_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(exporting, "find_spec", lambda name: None)
    assert main(["export", "-o", str(tmp_path / "model.onnx")]) == 1
    assert "pip install 'cdsr[onnx]'" in capsys.readouterr().err
