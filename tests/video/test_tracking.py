import csv
import json

import av
import numpy as np
import pytest
from creatures import scene, write_video
from helpers import PHOTOS, python, save
from PIL import Image

from xtra_timm import track
from xtra_timm.app.opening import open_session
from xtra_timm.outputs.drafts import labelme_file, labelme_shape
from xtra_timm.video import job, tracker

SIZE = (240, 160)


def film(path, poses, **options):
    return write_video(path, [scene(each, SIZE, 0.4)[0] for each in poses], **options)


def walk(count=24):
    """The second animal is away for some frames, and comes back elsewhere."""
    second = {i: (200 - 3 * i + 120j, 180) if i < 8 else (20 + 4 * i + 125j, 0) for i in (*range(8), *range(14, count))}
    return [[(30 + 7 * i + 40j, 0), *([second[i]] if i in second else [])] for i in range(count)]


def whole_rows(path):
    with open(path, encoding="utf-8-sig") as file:
        return [row for row in csv.DictReader(file) if not row["part"]]


def numbers_at(parts, poses):
    return [int(parts.object_labels[round(centre.imag), round(centre.real)]) for centre, _ in poses]


@pytest.mark.parametrize("count", [None, 2])
def test_one_that_leaves_has_no_place_and_gets_its_number_back(tmp_path, lively_name, count):
    results = list(track(film(tmp_path / "a.mp4", poses := walk()), lively_name, count=count))
    for frame, (parts, own) in enumerate(zip(results, poses, strict=True)):
        assert numbers_at(parts, own) == [each.number for each in parts.objects] == [1, 2][: len(own)]
        assert parts.frame == frame and parts.time == pytest.approx(frame / 25)


@pytest.mark.parametrize("angle", [60, 90, 135, 180])
def test_two_that_cross_keep_their_numbers(tmp_path, lively_name, angle):
    way = np.exp(-1j * np.radians(angle))
    poses = [[(120 + 80j + step, 0), (120 + 83j + step * way, angle)] for step in range(-56, 57, 4)]
    first, *between, last = track(film(tmp_path / "a.mp4", poses), lively_name, count=2)
    assert numbers_at(first, poses[0]) == numbers_at(last, poses[-1]) and len(last.objects) == 2
    assert any("touches object 2" in parts.doubts.get(1, []) for parts in between)


def test_an_animal_that_rests_for_long_is_not_part_of_the_arena(tmp_path, lively_name):
    poses = [[(60 + 15 * max(0, i - 16) + 80j, 0)] for i in range(24)]
    for parts, own in zip(track(film(tmp_path / "a.mp4", poses), lively_name), poses):
        assert numbers_at(parts, own) == [1] and len(parts.objects) == 1


def test_a_given_object_is_followed_when_the_camera_moves(tmp_path, small):
    photo, masks = Image.open(PHOTOS / "coffee.jpg").resize((400, 270)), []
    for i in range(4):
        drawn = scene([(90 + 12 * i + 80j, 8 * i)], SIZE)[0]
        masks.append(np.abs(np.asarray(drawn, int) - drawn.getpixel((0, 0))).sum(axis=2) > 90)
        frame = Image.composite(
            drawn, photo.crop((30 * i, 20 * i, 240 + 30 * i, 160 + 20 * i)), Image.fromarray(masks[-1])
        )
        save(frame, tmp_path / f"{i}.png")
    for parts, mask in zip(track(tmp_path, small, objects=masks[:1]), masks, strict=True):
        assert ((parts.object_labels == 1) & mask).sum() > 0.7 * ((parts.object_labels > 0) | mask).sum()


def test_the_files_and_the_page(xtra, refused, lively_name, tmp_path, browser):
    times, out = [40 * i + 500 * (i > 3) for i in range(24)], tmp_path / "out"
    path = film(tmp_path / "<b>#1.mp4", walk(), times=times)
    xtra("track", path, "-o", out, "--model", lively_name, "--scale", 2, "--every", 2)
    rows = whole_rows(out / "<b>#1.objects.csv")
    assert list(rows[0])[:4] == ["frame", "time", "picture", "object"]
    first = [row for row in rows if row["object"] == "1"]
    assert [1000 * float(row["time"]) for row in first] == pytest.approx(times[::2])
    assert [2 * float(row["centre_x"]) for row in first] == pytest.approx(range(30, 198, 14), abs=3)
    with av.open(str(out / "<b>#1.overlay.mp4")) as overlay:
        assert [1000 * frame.time for frame in overlay.decode(video=0)] == pytest.approx(times[::2])

    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.goto((out / "index.html").as_uri())
    page.wait_for_function("video.videoWidth === 240")
    page.get_by_role("button", name="Object 2: not seen").click()
    assert page.evaluate("video.currentTime") == pytest.approx(times[8] / 1000, abs=0.01)
    assert not problems and page.locator("option").inner_text() == "<b>#1"

    assert "xtra track" in refused("parts", path, "-o", tmp_path / "parts")
    assert "results of `xtra track`" in refused("parts", PHOTOS, "-o", out)
    options = {"model": lively_name, "size": 32, "device": "cpu"}
    before = len(open_session(path, tmp_path / "project", **options).project.pictures)
    session = open_session(path, tmp_path / "project", tracks=out, **options)
    assert before == 20 and [frame.name for frame in session.sources.doubted] == ["img000010.png"]
    assert session.sources.doubted[0] in [found.path for found in session.project.pictures]


def test_a_stopped_run_goes_on_and_ends_the_same(xtra, lively_name, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "STRETCH", 5)
    words, seen, step = (
        ("track", film(tmp_path / "a.mp4", walk()), "--model", lively_name, "-o"),
        [],
        tracker.Tracker.__call__,
    )
    xtra(*words, tmp_path / "whole")

    def stopping(self, frame):
        seen.append(frame.number)
        if len(seen) == 13:
            raise KeyboardInterrupt
        return step(self, frame)

    monkeypatch.setattr(tracker.Tracker, "__call__", stopping)
    xtra(*words, tmp_path / "out", code=130)
    for _ in range(2):
        xtra(*words, tmp_path / "out")
    assert seen == [*range(13), *range(10, 24)]
    for name in ("a.objects.csv", "a.overlay.mp4"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    with av.open(str(tmp_path / "out" / "a.overlay.mp4")) as overlay:
        assert [frame.time for frame in overlay.decode(video=0)] == pytest.approx(np.arange(24) / 25)


def test_an_edited_table_is_kept(xtra, lively_name, tmp_path):
    words = "track", film(tmp_path / "a.mp4", walk(8)), "--model", lively_name, "-o", tmp_path / "out"
    xtra(*words)
    (tmp_path / "out" / "a.objects.csv").write_text("mine")
    assert "Kept your" in xtra(*words, "--count", 2).err
    assert (tmp_path / "out" / "a.objects.csv").read_text() == "mine"
    assert whole_rows(tmp_path / "out" / "a.objects~new.csv")


@pytest.mark.parametrize("name", ["a.json", "a.txt", "a.png"])
def test_only_the_given_object_is_followed(xtra, lively_name, tmp_path, name):
    shape, mask = labelme_shape("a", [[175, 105], [225, 135]], "rectangle"), np.zeros(SIZE[::-1], np.uint8)
    (tmp_path / "a.json").write_text(json.dumps(labelme_file([shape], "any.png", SIZE)))
    (tmp_path / "a.txt").write_text("0 0.833 0.75 0.21 0.19")
    mask[113:127, 186:214] = 255
    save(Image.fromarray(mask), tmp_path / "a.png")
    path = film(tmp_path / "a.mp4", [[(30 + 12 * i + 40j, 0), (200 - 12 * i + 120j, 180)] for i in range(12)])
    xtra("track", path, "-o", tmp_path / "out", "--model", lively_name, "--objects", tmp_path / name)
    rows = whole_rows(tmp_path / "out" / "a.objects.csv")
    assert [float(row["centre_x"]) for row in rows] == pytest.approx(range(200, 60, -12), abs=3)


def test_ranks_share_videos_of_one_name_and_a_bad_one_stops_no_other(xtra, lively_name, tmp_path):
    for count, day in enumerate(("monday", "tuesday"), start=7):
        (tmp_path / day).mkdir()
        film(tmp_path / day / "a.mp4", walk(count))
    words = *sorted(tmp_path.glob("*/a.mp4")), "-o", tmp_path / "out", "--model", lively_name
    python("-m", "xtra_timm", "track", *words, ranks=2)
    assert [whole_rows(tmp_path / "out" / f"{day}_a.objects.csv")[-1]["frame"] for day in ("monday", "tuesday")] == [
        "6",
        "7",
    ]
    (tmp_path / "bad.mp4").write_bytes(b"")
    assert "no video" in xtra("track", tmp_path / "bad.mp4", *words, code=1).err
    assert "2 video(s)" in (tmp_path / "out" / "index.html").read_text()
