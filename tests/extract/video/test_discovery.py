import shutil

import pytest

from extract.common.errors import CommandError
from extract.video.discovery import Video, find_videos


def create_files(directory, *names):
    for name in names:
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x")


def find_video_ids(source):
    return [video.id for video in find_videos(source)]


def compute_fingerprint(path):
    return Video(path.stem, path).compute_fingerprint()


def write_mp4_boxes(path, *, display_matrix):
    payloads = {
        b"ftyp": b"isom",
        b"mdat": bytes(3_000_000),
        b"moov": display_matrix + bytes(50_000),
    }
    with path.open("wb") as file:
        for box_type, payload in payloads.items():
            file.write((len(payload) + 8).to_bytes(4) + box_type + payload)
    return path


def test_find_videos_uses_stems_as_ids_unless_they_collide(tmp_path):
    create_files(tmp_path, "a/one.MP4", "a/two.mp4", "b/Two.mp4", "x.1.avi", "x.1.mkv")
    assert find_video_ids(tmp_path) == ["one", "a/two", "b/Two", "x.1.avi", "x.1.mkv"]


def test_find_videos_skips_hidden_and_non_video_files(tmp_path):
    create_files(tmp_path, "one.mp4", "notes.txt", "._one.mp4", ".hidden/two.mp4")
    assert find_video_ids(tmp_path) == ["one"]


def test_find_videos_visits_symlink_cycle_once(tmp_path):
    create_files(tmp_path, "a/one.mp4")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert find_video_ids(tmp_path) == ["one"]


def test_find_videos_reads_list_file_with_bom_crlf_comments_and_quotes(tmp_path):
    create_files(tmp_path, "a/clip.mp4", "b/clip.mp4")
    text = f'\ufeff# comment\r\na/clip.mp4 \r\n\r\n"{tmp_path}/b/clip.mp4"\r\n./a/clip.mp4\r\n'
    (tmp_path / "list.txt").write_bytes(text.encode())
    assert find_video_ids(tmp_path / "list.txt") == ["a/clip", "b/clip"]


def test_find_videos_rejects_empty_directory(tmp_path):
    with pytest.raises(CommandError, match="no videos"):
        find_videos(tmp_path)


def test_find_videos_rejects_missing_path(tmp_path):
    with pytest.raises(CommandError, match="does not exist"):
        find_videos(tmp_path / "absent")


def test_fingerprint_depends_on_content_but_not_path(tmp_path):
    original_path = tmp_path / "a.mp4"
    copy_path = tmp_path / "b.mp4"
    original_path.write_bytes(bytes(3_000_000))
    shutil.copy(original_path, copy_path)
    assert compute_fingerprint(copy_path) == compute_fingerprint(original_path)
    copy_path.write_bytes(bytes(1_400_000) + b"\1" * 200_000 + bytes(1_400_000))
    assert compute_fingerprint(copy_path) != compute_fingerprint(original_path)


def test_fingerprint_detects_rotation_in_large_mp4_index(tmp_path):
    upright_path = write_mp4_boxes(tmp_path / "upright.mp4", display_matrix=b"\0\1")
    rotated_path = write_mp4_boxes(tmp_path / "rotated.mp4", display_matrix=b"\1\0")
    assert compute_fingerprint(rotated_path) != compute_fingerprint(upright_path)
