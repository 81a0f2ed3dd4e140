"""The job of `xtra track`. Ranks share the videos, and each saves its work after every stretch of frames."""

import itertools
import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..annotations.objects import objects_of_frame
from ..errors import UnreadablePicture, XtraError, require
from ..io.discovery import fold
from ..io.files import atomic_file
from ..io.manifest import Manifest, digest, file_hash
from ..io.progress import progress, say, warn
from ..landmarks.points import Landmark
from ..models.fingerprint import fingerprint
from ..outputs import gallery
from ..outputs.folder import report_kept
from ..outputs.landmarks import write_deeplabcut
from ..outputs.measurements import distances_among
from ..outputs.pages import link, render
from ..outputs.predictors import rank_device
from ..outputs.saved import DAMAGE, packed, unpacked
from ..outputs.tables import write_rows
from ..parts.colours import PALETTE
from ..parts.predictor import PartPredictor
from ..parts.window import Window, check_count, window_around
from ..training import ranks
from . import overlay, tables
from .reading import Video
from .tracker import Tracker, survey

ROLE, HIDDEN = "tracks", ".xtra-tracks"
OVERLAY, OBJECTS, LANDMARKS, SUMMARY = "{}.overlay.mp4", "{}.objects.csv", "{}.landmarks.csv", HIDDEN + "/{}.json"
FORMAT_VERSION = 1
STRETCH = 100  # frames
MAX_STEM = 55  # characters, which may take four bytes each


@dataclass(frozen=True)
class Options:
    """The flags of `xtra track`."""

    model: str
    count: int | None = None
    every: int = 1
    scale: float | None = None
    fps: float | None = None
    objects: Path | None = None
    distance: Sequence[str] = ()
    factors: int | None = None
    precision: str | None = None
    device: str | None = None


class VideoJob:
    """One video's tracking and files."""

    def __init__(self, manifest: Manifest, video: Video, stem: str, predictor: PartPredictor, options: Options) -> None:
        self.manifest, self.video, self.stem, self.predictor, self.options = manifest, video, stem, predictor, options
        self.distances = distances_among(options.distance, predictor.landmark_names)
        flags = {key: getattr(options, key) for key in ("count", "every", "scale", "fps", "factors", "precision")}
        self.made = flags | {"video": video.sha256, "weights": fingerprint(predictor.model), "format": FORMAT_VERSION}
        self.made |= {"distances": self.distances, "objects": options.objects and file_hash(options.objects)}
        self.work = manifest.folder / HIDDEN / f"{digest(stem)}.work" / digest(self.made)
        patterns = OVERLAY, OBJECTS, *[LANDMARKS] * bool(predictor.landmark_names), SUMMARY
        self.names = [pattern.format(stem) for pattern in patterns]

    def is_done(self) -> bool:
        return all(self.manifest.is_current(name, self.made) for name in self.names)

    def _given(self) -> list[Window]:
        if self.options.objects is None:
            return []
        given = [
            window_around(mask, sure, n) for n, mask, sure in objects_of_frame(self.options.objects, self.video.first)
        ]
        check_count(len(given))
        if self.options.count not in (None, len(given)):
            raise XtraError(f"{self.options.objects} has {len(given)} object(s), but --count is {self.options.count}.")
        return given

    def _save(self, name: object, facts: dict[str, Any], arrays: dict[str, Any]) -> None:
        with atomic_file(self.work / f"{name}.npz") as path:
            path.write_bytes(packed(facts, arrays))

    def _load(self, name: object) -> tuple[dict[str, Any], Any]:
        return unpacked((self.work / f"{name}.npz").read_bytes())

    def _track(self) -> dict[str, int]:
        """Returns the numbers of frames and of stretches."""
        options, tracker = self.options, Tracker(self.predictor, None, self.options.count, self._given())
        try:
            facts, arrays = self._load("state")
            tracker.restore({name: arrays[name] for name in arrays if name != "facts"})
            say(f"{self.video.path} goes on at frame {tracker.step * options.every}.")
        except DAMAGE:
            tracker.arena, frames = survey(self.video, tracker.count)
            facts = {"frames": -(-frames // options.every), "stretches": 0}
        wanted = (each for each in self.video if each.number % options.every == 0)
        waiting = progress(itertools.islice(wanted, tracker.step, None), self.stem, facts["frames"] - tracker.step)
        for first in waiting:
            stretch, records = overlay.Stretch(first.shown_at), []
            for frame in itertools.chain([first], itertools.islice(waiting, STRETCH - 1)):
                parts = tracker(frame)
                stretch.add(overlay.drawn(parts), frame.shown_at)
                record = tables.record_of(parts, self.video.path.name, options.scale, self.distances)
                records.append(record | {"at": frame.shown_at})
            self._save(facts["stretches"], {"records": records}, {"video": stretch.finish()})
            facts["stretches"] += 1
            self._save("state", facts, tracker.state())
        return facts

    def run(self) -> None:
        facts, manifest, predictor = self._track(), self.manifest, self.predictor

        def stretches() -> Iterator[tuple[dict[str, Any], Any]]:
            return map(self._load, range(facts["stretches"]))

        def records() -> Iterator[tables.Record]:
            return (record for each, _ in stretches() for record in each["records"])

        def landmarks() -> Iterator[Any]:
            for each in records():
                points = {number: [Landmark(*point) for point in own] for number, own in each["landmarks"]}
                yield each["frame"], {n: dict(zip(predictor.landmark_names, own)) for n, own in points.items()}

        summary = tables.summary_of(records(), facts["frames"], self.options.count)
        summary |= {"name": self.stem, "size": self.video.first.size, "frames": facts["frames"]}
        summary |= {"damage": self.video.damage.replace(str(self.video.path), self.video.path.name)}
        numbers = [number for number, _ in summary["paths"]] or [1]
        columns = tables.columns_of(predictor.legend, self.distances)
        writers: dict[str, Any] = {
            OVERLAY: lambda to: overlay.join(
                to, ((f["records"][0]["at"], a["video"].tobytes()) for f, a in stretches())
            ),
            OBJECTS: lambda to: write_rows(to, columns, (row for each in records() for row in each["rows"])),
            LANDMARKS: lambda to: write_deeplabcut(to, predictor.landmark_names, numbers, landmarks()),
            SUMMARY: lambda to: to.write_text(json.dumps(summary), encoding="ascii"),
        }
        for pattern, write in writers.items():
            if (name := pattern.format(self.stem)) in self.names:
                with manifest.writing(name, ROLE, self.made) as path:
                    write(path)
        shutil.rmtree(self.work.parent)  # with any that was begun under other flags
        if not summary["paths"]:
            warn(f"No object was found in {self.video.path}. Give the first frame's with --objects.")


def summaries(manifest: Manifest) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each video's hash and summary."""
    for name in sorted(manifest.names(ROLE)):
        if name.startswith(HIDDEN) and manifest.is_intact(name):
            yield manifest.entries[name].made_from["video"], json.loads(manifest.path(name).read_bytes())


def _stems(manifest: Manifest, videos: Sequence[Video]) -> list[str]:
    """A video keeps its stem. Another of the same name takes its folder's name too, and then a number."""
    known: dict[str, str] = dict(manifest.facts.get("videos", {}))
    stems = []
    for video in videos:
        path = video.path.resolve()
        own = (path.name if video.files else path.stem).lstrip(".")[:MAX_STEM] or "video"
        longer = f"{path.parent.name.lstrip('.')}_{own}"[-MAX_STEM:]
        is_shared = sum(fold(other.path.stem) == fold(video.path.stem) for other in videos) > 1
        choices = itertools.chain([own] * (not is_shared), [longer], (f"{longer}~{n}" for n in itertools.count(2)))
        earlier = (stem for stem, sha256 in known.items() if sha256 == video.sha256 and stem not in stems)
        if (stem := next(earlier, None)) is None:  # a camera gives its next video the same name and place
            stem = next(each for each in choices if fold(each) not in map(fold, known))
        known[stem] = video.sha256
        stems.append(stem)
    manifest.facts = manifest.facts | {"videos": known}
    return stems


def _write_page(manifest: Manifest) -> None:
    videos = []
    for _, summary in summaries(manifest):
        names = [pattern.format(summary["name"]) for pattern in (OVERLAY, OBJECTS, LANDMARKS)]
        files = [manifest.path(name) for name in names if name in manifest.entries]
        videos.append(summary | {"files": [[path.name, link(path, manifest.folder)] for path in files]})
    colours = [colour.tobytes().hex() for colour in PALETTE]
    with manifest.writing(gallery.PAGE, ROLE) as path:
        page = render("tracks.html", title=f"{len(videos)} video(s)", videos=videos, colours=colours)
        path.write_text("".join(page), encoding="utf-8", errors="backslashreplace")


def _remove_outdated(manifest: Manifest, stems: Sequence[str]) -> None:
    """The landmarks of an earlier model."""
    for stem in stems:
        name, summary = LANDMARKS.format(stem), manifest.entries.get(SUMMARY.format(stem))
        if summary and name in manifest.entries and manifest.entries[name].made_from != summary.made_from:
            manifest.remove(name)


def write_tracks(paths: Sequence[Path], out: Path, options: Options, overwrite: bool = False) -> int:
    """Bring the named videos' results up to date, in a folder that may hold others. Returns how many had problems."""
    require("av", "video")
    videos = [Video(path, options.fps) for path in {path.resolve(): path for path in paths}.values()]
    if options.objects is not None and len(videos) > 1:
        raise XtraError("--objects describes one video's first frame. Name one video at a time.")
    if options.fps and not all(video.files for video in videos):
        raise XtraError("--fps is for a folder of frames. A video has its own times.")
    with ranks.locked_by_first(out), ranks.joined_on_cpu():
        flags: dict[str, Any] = {"factors": options.factors, "precision": options.precision}
        predictor = PartPredictor(options.model, device=rank_device(options.device), **flags)
        if len(predictor.legend.names) > 256:
            raise XtraError(f"At most 256 parts can be followed, and this level has {len(predictor.legend.names)}.")
        distances_among(options.distance, predictor.landmark_names)
        stems, manifest = None, Manifest(out, overwrite)
        if len(manifest.entries) > len(manifest.names(ROLE)):
            raise XtraError(f"{out} holds the results of another command. Choose another folder.")
        if ranks.rank() == 0:
            manifest.sweep()
            stems = _stems(manifest, videos)
            manifest.save()
        stems, problems = ranks.from_all(stems)[0], 0
        for video, stem in list(zip(videos, stems))[ranks.rank() :: ranks.world_size()]:
            try:
                if not (job := VideoJob(manifest, video, stem, predictor, options)).is_done():
                    job.run()
            except UnreadablePicture as error:
                video.damage = str(error)
            if video.damage:
                say(video.damage)
                problems += 1
        problems = sum(ranks.from_all(problems))
        if ranks.rank() > 0:
            return 0
        manifest.replay()
        _remove_outdated(manifest, stems)
        _write_page(manifest)
        manifest.save()
        report_kept(manifest, ROLE)
        say(
            f"{len(videos)} video(s)"
            + f"; {problems} with problems" * bool(problems)
            + f". Open {manifest.path(gallery.PAGE)}"
        )
    return problems
