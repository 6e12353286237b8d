"""The exports of a run's results, and its report in a real browser."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from detect.formats import WRITERS
from detect.labels.records import Detections
from extract.common.errors import CommandError
from pipeline import export, read_detections, read_labels, report
from pipeline.web.page import ReportData, write_page
from tests.commands import run_cli
from tests.detect.evaluation.helpers import build_detections, build_truth
from tests.videos import make_moving_images, write_video

VIDEO_IDS = ['a #1 100% <i>"q" 走', "old codec"]
LABELS = ["</script><img src=x onerror=alert(1)>", "=1+1; 'x' & \"y\" --> z", "走る"]
COLUMNS = ["video", "start", "end", "label"]
TIMELINE_LEFT_MARGIN = 68


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    images = make_moving_images(100)
    write_video(directory / "my videos" / f"{VIDEO_IDS[0]}.mp4", images, fps=10)
    write_video(directory / "my videos" / f"{VIDEO_IDS[1]}.avi", images, fps=10, codec="mpeg4")
    segments = pd.DataFrame(
        {
            "start": [1.013, 2, 6, 8],
            "end": [4.5, 3, 7.777, 9],
            "label": [*LABELS, LABELS[2]],
            "score": [0.9, 0.8, 0.6, 0.1],
        }
    )
    detections = Detections.from_tables(dict.fromkeys(VIDEO_IDS, segments), threshold=0.5)
    detections = replace(detections, durations=dict.fromkeys(VIDEO_IDS, 10.0))
    WRITERS[".json"](detections, directory / "detections.json")
    detections.confident[COLUMNS].to_csv(directory / "labels.csv", index=False)
    return directory


@pytest.mark.parametrize(
    ("format_name", "output_name"),
    [("csv", "x.csv"), ("vtt", "x"), ("elan", "x"), ("label-studio", "x.json")],
)
def test_export_round_trips_segments(run_directory, tmp_path, format_name, output_name):
    output_path = tmp_path / output_name
    flags = {"detections": run_directory, "videos": run_directory / "my videos", "out": output_path}
    assert run_cli("export", format=format_name, **flags) == 0
    actual = read_labels(output_path).sort_values(COLUMNS)
    expected = read_detections(run_directory).confident
    assert actual[COLUMNS[1:]].to_numpy().tolist() == expected[COLUMNS[1:]].to_numpy().tolist()
    for video_id, exported_name in zip(expected["video"], actual["video"], strict=True):
        assert video_id in exported_name


def test_json_export_applies_threshold(run_directory, tmp_path):
    (path,) = export(run_directory, tmp_path / "x.json", format="json", threshold=0.7)
    assert len(read_detections(path).segments) == 4


def test_summary_export_counts_overlapping_seconds_once(tmp_path):
    segments = pd.DataFrame({"start": [0, 1, 5], "end": [4, 2, 6], "label": "=x", "score": 1})
    detections = Detections.from_tables({"a": segments, "b": segments[:0]}, 0)
    (path,) = export(detections, tmp_path / "x.csv", format="summary")
    assert path.read_text().split() == ["video,label,count,seconds", "a,'=x,3,5.0", "b,'=x,0,0.0"]


def test_export_does_not_overwrite_corrections(run_directory, tmp_path):
    path, _ = export(run_directory, tmp_path, format="vtt")
    corrected_text = path.read_text().replace("00:00:02.000", "00:00:02.500")
    path.write_text(corrected_text)
    with pytest.raises(CommandError, match="may contain corrections"):
        export(run_directory, tmp_path, format="vtt")
    assert path.read_text() == corrected_text


def test_export_does_not_overwrite_its_input(run_directory, tmp_path):
    path = shutil.copy(run_directory / "detections.json", tmp_path)
    with pytest.raises(CommandError, match="full ranking"):
        export(tmp_path, path, format="json")


@pytest.fixture(scope="module")
def browser():
    chromium_path = shutil.which("chromium")
    if not chromium_path:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path)


@pytest.fixture(scope="module")
def report_path(run_directory):
    return report(
        run_directory,
        run_directory / "pages",
        videos=run_directory / "my videos",
        annotations=run_directory / "labels.csv",
    )


@pytest.fixture
def page(browser, report_path):
    """Fail if the page logs a message, throws, opens a dialog or makes a network request."""
    unexpected_events = []

    def record_network_request(request):
        if not request.url.startswith(("file:", "data:")):
            unexpected_events.append(request.url)

    def record_dialog(dialog):
        unexpected_events.append(dialog.message)
        dialog.dismiss()  # an open dialog blocks the page until the timeout

    with browser.new_page() as page:
        page.on("console", lambda message: unexpected_events.append(message.text))
        page.on("pageerror", lambda error: unexpected_events.append(error))
        page.on("dialog", record_dialog)
        page.on("request", record_network_request)
        page.goto(report_path.as_uri())
        yield page
    assert not unexpected_events


def get_playback_seconds(page):
    page.wait_for_function("player.readyState >= 2 && !player.seeking")
    return page.evaluate("player.currentTime")


def click_timeline(page, fraction):
    """Click at `fraction` of the visible time range."""
    width = page.locator("#timeline").bounding_box()["width"]
    x = TIMELINE_LEFT_MARGIN + fraction * (width - TIMELINE_LEFT_MARGIN)
    page.click("#timeline", position={"x": min(x, width - 1), "y": 10})


def test_report_escapes_ids_and_labels(page):
    assert page.inner_text("#video-title") == VIDEO_IDS[0]
    assert page.locator("#segment-list span").all_inner_texts() == LABELS
    assert all(label in page.inner_text(".cards") for label in LABELS)
    assert page.locator("img").count() == 0


def test_report_seeks_zooms_and_plays(page):
    assert get_playback_seconds(page) == 0
    click_timeline(page, 0.5)
    assert get_playback_seconds(page) == pytest.approx(5, abs=0.05)
    for key, expected_seconds in (("ArrowRight", 6), ("ArrowLeft", 2), (".", 2.1)):
        page.keyboard.press(key)
        assert get_playback_seconds(page) == pytest.approx(expected_seconds, abs=0.01)
    page.click("#zoom-in")
    click_timeline(page, 1)
    assert get_playback_seconds(page) == pytest.approx(2.1 + 7.9 / 2, abs=0.05)
    page.keyboard.press("Space")
    page.wait_for_function("player.currentTime > 6.3")


def test_report_filters_by_threshold_and_class(page):
    page.fill("#threshold", "0")
    assert page.locator("#segment-list span").count() == 4
    page.select_option("#class-filter", label=LABELS[2])
    assert page.locator("#segment-list span").all_inner_texts() == [LABELS[2]] * 2


def test_report_shows_thumbnails_for_unplayable_video(page):
    page.get_by_role("button", name=VIDEO_IDS[1]).click()
    page.wait_for_selector("#thumbnail:visible")
    page.click("#segment-list button >> nth=2")
    assert page.evaluate("thumbnail.style.backgroundPosition").startswith("0% 66.6")
    sheet_url = page.evaluate("thumbnail.style.backgroundImage").split('"')[1]
    page.evaluate("src => { window.sheet = Object.assign(new Image(), { src }) }", sheet_url)
    assert page.wait_for_function("sheet.naturalWidth").json_value() == 3200


def test_report_leads_analysis_with_counts(page):
    assert "6 of 6 actions detected, 0 missed" in page.inner_text(".viewer + .summary h2")
    assert all(label in page.inner_text(".summary") for label in LABELS)


def test_report_shows_points_and_unlabelled_time(page, tmp_path):
    detections = build_detections([(25, 25, "peck", 0.9), (70, 80, "walk", 0.8)])
    labels = build_truth([(25, 25, "peck")], marks=[(0, 50, "")])
    write_page(ReportData(detections, {}, labels=labels), tmp_path / "points.html")
    page.goto((tmp_path / "points.html").as_uri())
    details = page.locator("#segment-list button small").all_inner_texts()
    assert details == ["0:25.0 · 0.90", "unlabelled · 1:10.0 · 0.80"]

    track_width = page.locator("#timeline").bounding_box()["width"] - TIMELINE_LEFT_MARGIN
    pixels = page.evaluate("[...timeline.getContext('2d').getImageData(0, 30, 1280, 1).data]")
    labelled_red, unlabelled_red = (
        pixels[4 * round(TIMELINE_LEFT_MARGIN + fraction * track_width)] for fraction in (0.4, 0.6)
    )
    assert unlabelled_red < labelled_red - 20

    beside_point = {"x": TIMELINE_LEFT_MARGIN + track_width / 4 + 4, "y": 54}
    page.click("#timeline", position=beside_point)
    assert page.inner_text("#playback-time").startswith("0:25.0")
    assert page.get_attribute("#timeline", "title") == "peck: at 0:25.0, score 0.90"
