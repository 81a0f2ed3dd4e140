"""Uploading a model folder to the Hugging Face Hub."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import HfApi, ModelInfo, RepoUrl
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id

from ..errors import XtraError, first_line
from ..models.hub_errors import DOWNLOAD_ERRORS
from .folder import FILES, model_manifest


def _api() -> HfApi:
    return HfApi(library_name="xtra-timm")


def _check_visibility(info: ModelInfo, private: bool) -> None:
    if private and not info.private:
        raise XtraError(
            f"{info.id} is public, so --private cannot be kept, and nothing was pushed. "
            "Make it private on the Hub, or choose another name."
        )


def check_push(repo_id: str, private: bool) -> None:
    """Refuse what can be told before the model is written."""
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise XtraError(f"--push takes USER/REPO: {first_line(error)}") from error
    if private:
        with suppress(ConnectionError, *DOWNLOAD_ERRORS):  # it may not exist yet, and `push` asks again
            _check_visibility(_api().model_info(repo_id), private)


def _create(api: HfApi, repo_id: str, public: bool) -> tuple[RepoUrl, bool]:
    """The repository, and whether it is new. An existing one keeps its visibility."""
    create = partial(api.create_repo, repo_id, private=not public)
    try:
        return create(), True
    except HfHubHTTPError:
        return create(exist_ok=True), False


def _upload(folder: Path, repo_id: str, private: bool, public: bool) -> str:
    api = _api()
    url, is_new = _create(api, repo_id, public)
    names, stale = list(filter(model_manifest(folder).is_ours, FILES)), None
    try:
        _check_visibility(api.model_info(url.repo_id), private)
        stale = [name for name in FILES if name not in names]
    except HfHubHTTPError:
        if not is_new:  # a new one was made as asked, and holds nothing
            raise
    api.upload_folder(
        repo_id=url.repo_id, folder_path=folder, allow_patterns=names, delete_patterns=stale, commit_message="Add model"
    )
    return str(url)


def push(folder: Path, repo_id: str, private: bool, public: bool) -> str:
    """Upload the model's own files, and remove an earlier model's in the same commit. Returns the repository's URL."""
    try:
        return _upload(folder, repo_id, private, public)
    except XtraError:
        raise
    except Exception as error:  # the client's errors share no base class
        raise XtraError(
            f"Cannot push to {repo_id} ({first_line(error)}). {folder} is complete. Check `hf auth login` and retry."
        ) from error
