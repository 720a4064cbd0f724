from unittest import mock

import numpy as np

from tests.support.live_galleries import gallery_release, views
from tests.support.manual import follow


def test_the_page_on_live_galleries(live, tmp_path):
    live.publish(gallery_release(tmp_path / "release"), "things")
    np.savez(tmp_path / "things.npz", x=np.concatenate([views(10, 4), views(11, 4)]), label=["mug"] * 4 + ["cup"] * 4)
    # Other tests read the service's own log, so what the examples print stays out of it.
    with mock.patch.object(live, "log", tmp_path / "printed"):
        printed = follow("docs/galleries.md", live, tmp_path)
    assert "my mug\nNone\nTrue\n3\n" in printed
    assert 'Enrolled 8 samples in "shop"' in printed
