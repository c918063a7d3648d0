"""The widgets in a real JupyterLab with default settings, driven by Chromium."""

import json
import os
import shutil
import subprocess
import sys
import time

import nbformat
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from cdsr.cli.main import main
from cdsr.files.samples import get_sample_path, read_sample

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TIMEOUT = 180  # seconds
WIDGET_NAMES = ["kernel_explorer", "stride_explorer", "before_after"]


def wait_until(condition, description):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting until {description}"
        time.sleep(0.1)


def wait_for_kernel(page):
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'")


def execute_command(page, name):
    page.evaluate("async name => { await window.jupyterapp.commands.execute(name) }", name)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="module")
def notebook_url(tmp_path_factory):
    """A notebook with one widget per cell, in a JupyterLab on loopback that reads none of the user's settings."""
    directory = tmp_path_factory.mktemp("lab")
    cells = [nbformat.v4.new_code_cell(f"from cdsr.widgets import {name}\n{name}()") for name in WIDGET_NAMES]
    notebook = nbformat.v4.new_notebook(cells=cells)
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, directory / "widgets.ipynb")
    variables = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    variables += ["JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR"]
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    command += ["--expose-app-in-browser", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    environment = os.environ | {name: str(directory / f".{name}") for name in variables}
    runtime_directory = directory / ".JUPYTER_RUNTIME_DIR"
    with subprocess.Popen(command, cwd=directory, env=environment) as server:
        try:  # the HTML file is written after the JSON file
            wait_until(
                lambda: server.poll() or any(runtime_directory.glob("jpserver-*-open.html")), "the server starts"
            )
            server_info = json.loads(next(runtime_directory.glob("jpserver-*.json")).read_text())
            yield f"{server_info['url']}lab/tree/widgets.ipynb?token={server_info['token']}"
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def page(browser, notebook_url):
    page = browser.new_page(viewport={"width": 1280, "height": 2800})
    page.set_default_timeout(TIMEOUT * 1000)
    expect.set_options(timeout=TIMEOUT * 1000)
    page.goto(notebook_url)
    wait_for_kernel(page)
    execute_command(page, "notebook:run-all-cells")
    expect(page.locator(".cdsr-frame")).to_have_count(len(WIDGET_NAMES))
    yield page
    page.close()


def get_frame(page, name):
    return page.locator(".cdsr-frame").nth(WIDGET_NAMES.index(name))


def upload_file(frame, file):
    with frame.page.expect_file_chooser() as chooser:
        frame.get_by_role("button", name="Upload").click()
    chooser.value.set_files(file)


def download_file(frame, noun):
    with frame.page.expect_download() as download:
        frame.get_by_role("button", name=f"Download {noun}").click()
    return download.value


@pytest.mark.parametrize(
    "name, control, caption",
    [("kernel_explorer", "width", "kernel, σ = 2.1 by 2.1"), ("stride_explorer", "stride", "s = 2,")],
)
def test_a_slider_updates_the_images_in_place(page, name, control, caption):
    frame = get_frame(page, name)
    image = frame.locator("img").last
    image.evaluate("image => { window.observedImage = image }")
    before = image.screenshot()
    frame.locator(f".cdsr-{control} .noUi-handle").press("ArrowRight")
    expect(frame.locator(".cdsr-panels")).to_contain_text(caption)
    wait_until(lambda: image.screenshot() != before, "the image changes")
    assert page.evaluate("window.observedImage.isConnected"), "the image element was replaced, which flickers"


def test_an_invalid_upload_gives_a_message(page):
    frame = get_frame(page, "kernel_explorer")
    upload_file(frame, {"name": "<b>.png", "mimeType": "image/png", "buffer": b"not an image"})
    expect(frame.locator(".cdsr-error")).to_contain_text("<b>.png: it is not")


def test_the_same_file_can_be_uploaded_again_after_a_sample(page):
    frame = get_frame(page, "before_after")
    for _ in range(2):
        frame.locator(".cdsr-photo select").select_option("cat")
        expect(frame).to_contain_text("451×300")
        upload_file(frame, get_sample_path("coins"))
        expect(frame).to_contain_text("384×303")
        expect(frame.locator(".cdsr-photo option:checked")).to_have_text("your upload")


def test_a_file_over_10_mib_is_uploaded_and_the_overview_reaches_its_corners(page, tmp_path):
    path = tmp_path / "large.bmp"
    Image.fromarray(np.tile(read_sample("coffee"), (5, 4, 1))).save(path)
    assert path.stat().st_size > 10 * 2**20
    frame = get_frame(page, "before_after")
    upload_file(frame, path)
    expect(frame).to_contain_text("2400×2000")
    overview, region = frame.locator(".cdsr-overview"), frame.locator(".cdsr-overview > div")
    wait_until(lambda: round(overview.bounding_box()["width"]) == 216, "the thumbnail is displayed")
    for x, y, expected_text, expected_left in [(1, 1, "x = 0, y = 0", 0), (214, 178, "x = 2214, y = 1904", 199.3)]:
        overview.click(position={"x": x, "y": y})
        expect(frame).to_contain_text(expected_text)
        assert region.bounding_box()["x"] - overview.bounding_box()["x"] == pytest.approx(expected_left, abs=1)


def test_download_saves_what_the_command_writes_and_the_figure(page, tmp_path):
    Image.fromarray(read_sample("cat")[:100, :200]).save(tmp_path / "cat.jpg")
    frame = get_frame(page, "before_after")
    upload_file(frame, tmp_path / "cat.jpg")
    expect(frame).to_contain_text("200×100")
    download = download_file(frame, "image")
    assert main(["upscale", str(tmp_path / "cat.jpg"), "-o", str(tmp_path / "expected.png")]) == 0
    with Image.open(download.path()) as actual, Image.open(tmp_path / "expected.png") as expected:
        assert download.suggested_filename == "cat-x4.png"
        assert np.abs(np.asarray(actual, int) - np.asarray(expected, int)).max() <= 1  # thread counts may differ
    for name in ("before_after", "stride_explorer"):
        with Image.open(download_file(get_frame(page, name), "figure").path()) as figure:
            assert figure.format == "PNG" and np.asarray(figure.convert("L")).std() > 20


def test_images_are_interpolated_in_a_narrow_window(page):
    image = get_frame(page, "kernel_explorer").locator("img").nth(1)
    for width, expected in [(600, "auto"), (1280, "pixelated")]:
        page.set_viewport_size({"width": width, "height": 2800})
        expect(image).to_have_css("image-rendering", expected)


def test_static_images_replace_the_widgets_once_the_kernel_stops(page):
    """This stops the kernel, so it is the last test."""
    static_images = page.locator(".jp-RenderedImage img:visible")
    expect(static_images).to_have_count(0)
    # Saving makes the notebook trusted. JupyterLab then tries to restore its widgets, and would show an error.
    execute_command(page, "docmanager:save")
    page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.reload()
    wait_for_kernel(page)
    expect(page.get_by_text("Error displaying widget")).to_have_count(len(WIDGET_NAMES))
    expect(page.get_by_text("Error displaying widget").first).to_be_hidden()
    expect(static_images).to_have_count(len(WIDGET_NAMES))
