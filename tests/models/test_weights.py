"""A weights file's header is checked before it is used, and a file is recognised by its content."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

import cdsr
from cdsr.cli.main import main
from cdsr.models import allocation
from cdsr.models.header import read_header
from cdsr.models.pretrained import list_pretrained, resolve_weights_path
from cdsr.models.registry import ARCHITECTURES

MODEL = cdsr.build("dwsr-dwa", 2, depth=2, width=4)
STATE = {key: value.contiguous() for key, value in MODEL.state_dict().items()}
HEADER = {"format": 1, "architecture": "dwsr-dwa", "scale": 2, "options": MODEL.options, "card": {}}


def write_weights(directory, header):
    path = directory / "model.safetensors"
    save_file(STATE, path, {"cdsr": header if isinstance(header, str) else json.dumps(header)})
    return path


@pytest.mark.parametrize("name", ["x.pt", "x.PTH", "x.bin", "x"])
def test_saved_weights_load_under_any_file_name(tmp_path, name):
    cdsr.save(MODEL, tmp_path / name)
    torch.testing.assert_close(dict(cdsr.load(tmp_path / name).state_dict()), STATE, rtol=0, atol=0)


def test_a_stopped_run_loads_its_latest_weights(tmp_path, capsys):
    cdsr.save(MODEL, tmp_path / "latest.safetensors")
    assert cdsr.load(tmp_path).options == MODEL.options
    assert main(["models", str(tmp_path)]) == 0 and "latest.safetensors" in capsys.readouterr().out


@pytest.mark.parametrize(
    "architecture, options, cause",
    [
        ("wavecd", {"width": 4096, "blocks": 12}, "far larger network"),
        ("wavecd", {"width": 128}, "tensors differ"),
        ("wavecd", {"blocks": 10**9}, "blocks=1000000000 is above the limit"),
        ("wavecd", {"steps": 10**10}, "steps=10000000000 is above the limit"),
        ("cdformer-tiny", {"groups": 4096, "blocks": 4096}, "far larger network"),
        ("cdformer-tiny", {"window": [2048, 2048]}, "tensors differ"),
        ("mwcnn", {"widths": [4096] * 3}, "far larger network"),
        ("dwsr-dwa", {"depth": 2, "width": 4, "stride": 10**8}, "above the limit"),
    ],
)
def test_oversized_options_are_refused_before_the_layers_are_allocated(tmp_path, architecture, options, cause):
    parameters = []
    with (
        torch.nn.modules.module.register_module_parameter_registration_hook(lambda m, n, p: parameters.append(p)),
        pytest.raises(cdsr.CdsrError, match=cause),
    ):
        cdsr.load(write_weights(tmp_path, HEADER | {"architecture": architecture, "options": options}))
    assert sum(parameter.numel() for parameter in parameters if not parameter.is_meta) < 1000


def test_a_window_too_large_for_memory_is_refused_although_the_tensors_fit(tmp_path):
    model = cdsr.build("wavecd", width=32, blocks=1, attention_windows=[4])
    model.options["attention_windows"] = [4096]
    cdsr.save(model, tmp_path / "model.safetensors")
    with pytest.raises(cdsr.CdsrError, match="far larger"):
        cdsr.load(tmp_path)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_built_in_architecture_passes_the_meta_device_check(name):
    options = {"groups": 1} if name.startswith("cdformer") else {"widths": [8] * 3} if name.startswith("mwcnn") else {}
    model = cdsr.build(name, 3, **options)
    header = {"architecture": name, "scale": 3, "options": model.options}
    allocation.check_shapes(allocation.build_for_state(header, model.state_dict()), model.state_dict())


def test_checking_a_file_imports_no_compiler(tmp_path):
    for name in "wavecd", "wavecd-large", "cdformer-tiny", "dwsr-dwa-s1":
        shutil.copy(resolve_weights_path(name), tmp_path)
    code = (
        "import cdsr, pathlib, sys; [cdsr.load(path) for path in pathlib.Path(sys.argv[1]).iterdir()];"
        "print({'sympy', 'torch._dynamo'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "header, cause",
    [
        *(({key: value for key, value in HEADER.items() if key != missing}, f"no {missing}") for missing in HEADER),
        ("{", "malformed header"),
        pytest.param("[" * 10**6, "malformed header", id="nested"),
        ([], "must be a JSON object"),
        (HEADER | {"format": 2}, "upgrade cdsr"),
        (HEADER | {"architecture": ["dwsr"]}, "architecture must be str"),
        (HEADER | {"architecture": "os:system"}, "unsupported architecture"),
        (HEADER | {"scale": 2.0}, "scale must be int"),
        (HEADER | {"options": [1]}, "options must be dict"),
        (HEADER | {"options": {"scale": 2}}, "scale is not an option"),
        (HEADER | {"options": MODEL.options | {"stride": 1.5}}, "stride=1.5"),
        (HEADER | {"card": {"recipe": {"degradation": []}}}, "card.recipe.degradation must be str"),
        (HEADER | {"card": {"seconds": 10**400}}, "card.seconds must fit in 64 bits"),
        (HEADER | {"card": {"continues": {"seconds": "long"}}}, "card.seconds must be a number"),
    ],
)
def test_malformed_metadata_gives_one_line(tmp_path, capsys, header, cause):
    assert main(["models", str(write_weights(tmp_path, header))]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line and "model.safetensors" in line


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.just(10**400) | st.floats() | st.text(max_size=3),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.sampled_from(["steps", "data", "x"]), values),
    max_leaves=3,
)
CARD_KEYS = "recipe data credit hardware steps seconds val_psnr scores continues purpose limits".split()  # noqa: SIM905


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.sampled_from([("card", key) for key in CARD_KEYS] + [("options", key) for key in MODEL.options]), JSON_VALUES)
def test_no_value_in_a_header_gives_a_traceback(tmp_path_factory, field, value):
    section, key = field
    path = write_weights(tmp_path_factory.getbasetemp(), HEADER | {section: HEADER[section] | {key: value}})
    assert main(["models", str(path)]) in (0, 1)


def test_a_card_cannot_send_escape_sequences_to_the_terminal(tmp_path, capsys):
    assert main(["models", str(write_weights(tmp_path, HEADER | {"card": {"purpose": "a\x1b[2Jb"}}))]) == 0
    assert "a [2Jb" in capsys.readouterr().out


def test_a_card_that_would_not_load_is_not_saved(tmp_path):
    model = cdsr.build("dwsr", depth=2, width=1)
    model.card["steps"] = "many"
    with pytest.raises(cdsr.CdsrError, match="card.steps must be a number"):
        cdsr.save(model, tmp_path / "model.safetensors")


def test_an_optimized_model_is_not_saved(tmp_path):
    with pytest.raises(cdsr.CdsrError, match="save the plain model"):
        cdsr.save(cdsr.optimize_for_inference(MODEL), tmp_path / "model.safetensors")


def test_each_pretrained_file_is_named_for_its_scale():
    assert all(read_header(path)["scale"] == scale for (_, scale), path in list_pretrained().items())
