"""The README and docs/ agree with the code: their examples run, and their links and flags exist."""

import os
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from detect.formats import epic
from detect.training import defaults
from detect.training import train as train_module
from extract import backbones, encoder
from extract.backbones import timm_models
from extract.runtime.runner import TorchRunner
from pipeline.cli.app import create_app, run_command
from pipeline.cli.commands import COMMANDS
from pipeline.options.recipe import Recipe
from pipeline.stages import demo
from pipeline.stages.synthetic_videos import draw_video
from tests.videos import make_flat_image, write_video

REPOSITORY_ROOT = Path(__file__).parents[1]
README = REPOSITORY_ROOT / "README.md"
PAGES = [README, *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]

# The code blocks of these generated pages are signatures, not examples.
GENERATED_PAGE_NAMES = {"api.md", "reference.md"}
# These pages also name the flags of scripts and of development tools.
DEVELOPER_PAGE_NAMES = {"architecture.md", "benchmarks.md"}
TORCHRUN_FLAGS = {"--nnodes"}

# Commands that need Slurm, GPUs, a download or a new environment are parsed but not run.
PARSE_ONLY_PATTERN = re.compile(r"--partition|--device all|--fetch|^torchrun|bootstrap\.py")
CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
LOCAL_LINK_PATTERN = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")

VIDEO_FPS = 2
DEMO_VIDEO_SECONDS = 8  # the first synthetic action ends by 8 s


def read_code_blocks(page, language):
    blocks = CODE_BLOCK_PATTERN.findall(page.read_text())
    return [code for block_language, code in blocks if block_language == language]


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", page.read_text())


def read_inline_code(page):
    return re.findall(r"`([^`]+)`", read_prose(page))


def read_anchors(page):
    """Return the anchor that GitHub derives from each heading."""
    headings = re.findall(r"^#+ (.*)", read_prose(page).lower(), re.MULTILINE)
    return {re.sub(r"[^\w-]", "", heading.replace(" ", "-")) for heading in headings}


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def find_example_pages(language):
    written_pages = [page for page in PAGES if page.name not in GENERATED_PAGE_NAMES]
    return [page for page in written_pages if read_code_blocks(page, language)]


def write_flash_video(path, *, initial_brightness):
    """Write a 6 s video that is bright from 2 to 4 s."""
    images = []
    for brightness in (initial_brightness, 250, 99):
        images += [make_flat_image(brightness)] * (2 * VIDEO_FPS)
    write_video(path, images, VIDEO_FPS)


def write_epic_dataset(directory):
    (directory / "ann").mkdir()
    header = ",".join(epic.COLUMNS)
    video_ids = {"train": "P01_01", "validation": "P01_11", "test": "P01_101"}
    for index, (subset, video_id) in enumerate(video_ids.items()):
        write_flash_video(directory / "EPIC" / f"{video_id}.MP4", initial_brightness=40 + index)
        labels_path = directory / "ann" / f"EPIC_100_{subset}.csv"
        labels_path.write_text(f"{header}\n{video_id},2,4,1,2")


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """The input files that the examples name. No two videos have the same content."""
    directory = tmp_path_factory.mktemp("docs")
    (directory / "arrays").mkdir()
    label_lines = ["video,start,end,label"]
    for index, video_id in enumerate("abcd"):
        write_flash_video(directory / "videos" / f"{video_id}.mp4", initial_brightness=90 + index)
        np.save(directory / "arrays" / f"{video_id}.npy", np.full((9, 4), index))
        label_lines.append(f"{video_id},2,4,flash")
    (directory / "labels.csv").write_text("\n".join(label_lines))
    write_flash_video(directory / "new" / "x.mp4", initial_brightness=99)
    write_epic_dataset(directory)
    return directory


@pytest.fixture
def stub_backbones(tiny_backbone, monkeypatch):
    """Run a tiny network in torch under every backbone's name, without a download."""

    def load_stub_backbone(name, weights):
        is_finetuned = weights and Path(weights).exists()
        if is_finetuned:
            metadata = backbones.read_finetune_metadata(weights)
            metadata = metadata.apply_overrides(backbone=tiny_backbone["backbone"])
            weights_path = backbones.get_weights_path(weights)
            backbone = backbones.load_finetuned_backbone(timm_models, metadata, weights_path)
            return replace(backbone, name=name)
        backbone = backbones.load_backbone(tiny_backbone["backbone"], tiny_backbone["weights"])
        return replace(backbone, name=name, weights=weights or "default")

    def create_torch_runner(network, device, *_args, **_kwargs):
        return TorchRunner(network, device, "fp32")

    monkeypatch.setattr(encoder, "load_backbone", load_stub_backbone)
    monkeypatch.setattr(encoder, "select_runner", create_torch_runner)


@pytest.fixture
def reduced_workload(monkeypatch):
    """Shrink the detector, its training schedule, the demo's videos and EPIC's test set."""

    def resolve_reduced_settings(settings, data):
        model_settings = settings.model.apply_overrides(width=16, members=1)
        training_settings = settings.training.apply_overrides(epochs=25, learning_rate=0.01)
        settings = settings.apply_overrides(model=model_settings, training=training_settings)
        return defaults.resolve_settings(settings, data)

    def draw_short_video(path, _duration_seconds, *, seed):
        return draw_video(path, DEMO_VIDEO_SECONDS, seed=seed)

    monkeypatch.setattr(train_module, "resolve_settings", resolve_reduced_settings)
    monkeypatch.setattr(demo, "draw_video", draw_short_video)
    monkeypatch.setattr(epic, "TEST_VIDEOS", ("P01_101",))


@pytest.fixture
def workspace(example_directory, stub_backbones, reduced_workload, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "work"))


def write_recipe_files(page):
    """Write each TOML block whose first line is a comment with a file name."""
    for block in read_code_blocks(page, "toml"):
        if match := re.match(r"# (\S+\.toml)\n", block):
            Path(match[1]).write_text(block)


def expand_glob(argument):
    if "*" not in argument:
        return argument
    [path] = Path().glob(argument)
    return str(path)


def run_shell_line(line, monkeypatch):
    """Run `line` in this process, because a subprocess would not have the stubs."""
    tokens = shlex.split(os.path.expandvars(line), comments=True)
    if not tokens:
        return
    program = tokens[0]
    if "=" in program:
        name, value = program.split("=", 1)
        monkeypatch.setenv(name, value)
        return
    if program not in ("pipeline", "torchrun"):
        script_path = REPOSITORY_ROOT / tokens[1]
        assert script_path.is_file(), line
    if "pipeline" not in tokens:
        return
    first_argument_index = tokens.index("pipeline") + 1
    arguments = [expand_glob(token) for token in tokens[first_argument_index:]]
    if arguments[0] == "finetune":
        arguments += ["--epochs", "1"]  # the default schedule has at least 200 steps
    if PARSE_ONLY_PATTERN.search(line):
        create_app(arguments).parse_args(arguments, exit_on_error=False)
    else:
        assert run_command(arguments) == 0, line


def list_flags():
    app = create_app(list(COMMANDS))
    flags = {*app.help_flags, *app.version_flags}
    for command_name in COMMANDS:
        for argument in app[command_name].assemble_argument_collection():
            flags.update(argument.names)
    return flags


@parametrize_pages(find_example_pages("sh"))
@pytest.mark.usefixtures("workspace")
def test_shell_examples_succeed(page, monkeypatch):
    write_recipe_files(page)
    for block in read_code_blocks(page, "sh"):
        for line in block.splitlines():
            run_shell_line(line, monkeypatch)


@parametrize_pages(find_example_pages("python"))
@pytest.mark.usefixtures("workspace")
def test_python_examples_succeed(page):
    for block in read_code_blocks(page, "python"):
        exec(block, {})


@parametrize_pages([*PAGES, REPOSITORY_ROOT / "CHANGELOG.md"])
def test_local_links_resolve(page):
    for target, anchor in LOCAL_LINK_PATTERN.findall(read_prose(page)):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            assert anchor in read_anchors(target_path), f"{target}#{anchor}"


def test_readme_links_to_every_page():
    links = LOCAL_LINK_PATTERN.findall(read_prose(README))
    linked_paths = {REPOSITORY_ROOT / target for target, _anchor in links}
    assert set(PAGES) - linked_paths == {README}


@parametrize_pages([page for page in PAGES if page.name not in DEVELOPER_PAGE_NAMES])
def test_documented_flags_exist(page):
    documented_flags = set()
    for code in read_inline_code(page):
        if not code.startswith("pip "):
            documented_flags.update(re.findall(r"--[a-z][a-z-]*[a-z](?![\w-])", code))
    assert documented_flags - list_flags() - TORCHRUN_FLAGS == set()


@pytest.mark.parametrize("table_name", Recipe.model_fields)
def test_every_setting_is_documented_by_exact_name(table_name):
    documented_names = {code for page in PAGES for code in read_inline_code(page)}
    settings_class = Recipe.model_fields[table_name].annotation
    assert settings_class.model_fields.keys() - documented_names == set()
