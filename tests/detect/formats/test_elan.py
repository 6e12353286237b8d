"""ELAN's linked media and tier selection."""

import pytest

from extract.common.errors import CommandError
from tests.detect.formats.helpers import USER_FILES, read_rows, write_file


@pytest.fixture
def one_child_xml():
    """A document whose parent tier has ids, and whose symbolic child tier `type` has labels."""
    xml = (USER_FILES / "elan-labels-on-child-tier" / "play1.eaf").read_text()
    for utterance_id in ("u001", "u002"):
        xml = xml.replace("<ANNOTATION_VALUE></", f"<ANNOTATION_VALUE>{utterance_id}</", 1)
    return xml


@pytest.fixture
def two_children_path(tmp_path, one_child_xml):
    """The same document with a second child tier, `hand`."""
    type_tier = next(line for line in one_child_xml.splitlines() if 'TIER_ID="type"' in line)
    hand_tier = type_tier.replace('"type"', '"hand"').replace("point", "left")
    hand_tier = hand_tier.replace('_ID="a', '_ID="b')
    return write_file(tmp_path / "a.eaf", one_child_xml.replace(type_tier, type_tier + hand_tier))


def test_elan_uses_first_video_with_time_origin_and_name_of_blank_tier(tmp_path):
    xml = """<ANNOTATION_DOCUMENT><HEADER>
    <MEDIA_DESCRIPTOR MEDIA_URL="file:///x/b.wav" MIME_TYPE="audio/x-wav"/>
    <MEDIA_DESCRIPTOR MEDIA_URL="file:///x/a #1%20.mp4" MIME_TYPE="video/mp4" TIME_ORIGIN="500"/>
    </HEADER><TIME_SLOT TIME_SLOT_ID="s" TIME_VALUE="0"/>
    <TIME_SLOT TIME_SLOT_ID="e" TIME_VALUE="2000"/>
    <TIER TIER_ID="nod"><ALIGNABLE_ANNOTATION TIME_SLOT_REF1="s" TIME_SLOT_REF2="e"/></TIER>
    </ANNOTATION_DOCUMENT>"""
    assert read_rows(write_file(tmp_path / "a.eaf", xml)) == [["x/a #1%20.mp4", 0.5, 2.5, "nod"]]


def test_elan_reads_child_tier_if_parent_has_only_ids(tmp_path, one_child_xml):
    rows = read_rows(write_file(tmp_path / "a.eaf", one_child_xml))
    assert [label for *_, label in rows] == ["point", "reach"]


def test_elan_requires_tiers_option_for_two_child_tiers(two_children_path):
    with pytest.raises(CommandError, match=r"any of type, hand.*--tiers"):
        read_rows(two_children_path)


def test_elan_reads_selected_tier(two_children_path):
    assert read_rows(two_children_path, tiers=["hand"])[0] == ["play1.mp4", 1, 3, "left"]


def test_elan_rejects_unknown_tier(two_children_path):
    with pytest.raises(CommandError, match="no tier foot"):
        read_rows(two_children_path, tiers=["foot"])
