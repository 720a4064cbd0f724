from unittest import mock

from tests.support.manual import follow


def test_folders_of_whistles_become_a_served_model(live, tmp_path):
    with mock.patch.object(live, "log", tmp_path / "printed"):
        printed = follow("docs/sound.md", live, tmp_path)
    assert "Read 80 recordings, to be heard at 16,000 Hz" in printed
    assert "new.mp3\tdown\t" in printed
