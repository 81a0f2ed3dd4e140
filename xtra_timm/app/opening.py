"""From the arguments of `xtra label` to a session."""

from pathlib import Path

from ..annotations.project import SETTINGS, read_part_list
from ..cache import cache_folder
from ..defaults import DEFAULT_MODEL, SMALL_MODEL
from ..errors import XtraError
from ..io.device import resolve_device
from ..io.discovery import find_all_pictures
from ..io.pictures import looks_like_picture
from ..models.loading import open_model
from ..teach.landmarks import landmark_encoder
from ..teach.lesson import Lesson
from ..teach.merging import with_naming
from ..video.choosing import write_frames
from ..video.reading import Video
from .landmarks import LandmarkSession
from .parts import PartSession
from .project import FRAMES, RESULTS, Project
from .session import Session, Sources


def open_session(
    pictures: Path,
    folder: Path,
    *,
    model: str | None,
    size: int,
    device: str | None,
    landmarks: bool = False,
    tracks: Path | None = None,
) -> Session:
    """The caller holds the folder's lock. A project that exists keeps its kind."""
    if (folder / SETTINGS).is_file():
        if landmarks and not read_part_list(folder).landmarks:
            raise XtraError(f"{folder} is a project of parts. Give the landmarks a project of their own.")
        landmarks = read_part_list(folder).landmarks
    if looks_like_picture(pictures):
        raise XtraError(f"{pictures} is a file. Give the folder that holds the pictures.")
    if tracks is not None and not (pictures.is_file() and tracks.is_dir()):
        raise XtraError("--tracks takes the folder that `xtra track` wrote for this video.")
    name = model or (SMALL_MODEL if landmarks or pictures.is_file() else DEFAULT_MODEL)
    sources = Sources(pictures, name)
    if pictures.is_file():
        (video := Video(pictures)).first  # noqa: B018 (it refuses a file that is no video)
        Project(folder, [], landmarks)
        sources = Sources(
            folder / FRAMES, name, pictures, write_frames(video, folder / FRAMES, tracks or folder / RESULTS)
        )
    found, vit = find_all_pictures(sources.pictures), open_model(name).as_xtra()
    if landmarks:
        return LandmarkSession(Project(folder, found, True), sources, landmark_encoder(vit, device))
    plain = vit if vit.part_names is None else with_naming(vit)
    lesson = Lesson(plain.to(resolve_device(device)).eval(), size, cache_folder())
    return PartSession(Project(folder, found), sources, lesson, size)
