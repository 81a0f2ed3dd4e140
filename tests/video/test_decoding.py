import numpy as np
import pytest
from creatures import scene, write_video
from helpers import save

from xtra_timm import XtraError
from xtra_timm.video.reading import Video

PICTURES = [scene([(30 + i + 30j, 0)], (96, 64), 0.4)[0] for i in range(40)]


def gap(first, second):
    return np.abs(np.asarray(first.convert("L"), int) - np.asarray(second.convert("L"))).mean()


def test_times_come_from_the_file(tmp_path):
    video = Video(write_video(tmp_path / "a.mp4", PICTURES[:4], [0, 10, 500, 540]))
    assert [frame.time for frame in video] == pytest.approx([0, 0.01, 0.5, 0.54]) and not video.damage


@pytest.mark.parametrize("pixels", ["gray", "yuv420p10le", "yuv444p"])
def test_any_kind_of_pixel(tmp_path, pixels):
    first = Video(write_video(tmp_path / "a.mkv", PICTURES[:2], pixels=pixels)).first
    assert first.mode == "RGB" and gap(first, PICTURES[0]) < 3


@pytest.mark.parametrize("angle", [90, 180, -90])
def test_a_phones_rotation(tmp_path, angle):
    first = Video(write_video(tmp_path / "a.mp4", PICTURES[:2], rotation=angle)).first
    assert gap(first, PICTURES[0].rotate(angle, expand=True)) < 3


def test_a_folder_is_read_as_counted(tmp_path):
    for number in (1, 2, 10):
        save(PICTURES[number], tmp_path / f"frame{number}.png")
    assert [gap(frame.load(), PICTURES[number]) for frame, number in zip(Video(tmp_path), (1, 2, 10))] == [0] * 3
    assert [frame.time for frame in Video(tmp_path)] == [None] * 3
    assert [frame.time for frame in Video(tmp_path, 10)] == [0, 0.1, 0.2]


@pytest.mark.parametrize("name, options", [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_cut_off_file_gives_its_good_frames(tmp_path, name, options):
    path = write_video(tmp_path / name, PICTURES * 3, options=options)
    whole = Video(path)
    assert len(list(whole)) == 120 and not whole.damage
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    video = Video(path)
    gaps = [gap(frame.load(), picture) for frame, picture in zip(video, PICTURES * 3)]
    assert 20 < len(gaps) < 120 and max(gaps) < 3 and f"cut off or damaged after {len(gaps)} frames" in video.damage


def test_what_is_no_video_is_refused(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"no video")
    with pytest.raises(XtraError, match="it is no video"):
        list(Video(tmp_path / "a.mp4"))
