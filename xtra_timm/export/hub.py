"""Uploading a model folder to the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from ..errors import XtraError, first_line
from .folder import FILES


def check_repo_id(repo_id: str) -> None:
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise XtraError(f"--push takes USER/REPO: {first_line(error)}") from error


def push(folder: Path, repo_id: str, private: bool) -> str:
    """Upload the model's own files, and nothing else that lies in the folder. Returns the repository's URL."""
    api = HfApi(library_name="xtra-timm")
    try:
        url = api.create_repo(repo_id, private=private, exist_ok=True)
        api.upload_folder(
            repo_id=url.repo_id, folder_path=folder, allow_patterns=list(FILES), commit_message="Add model"
        )
    except Exception as error:  # the client's transport errors share no base class
        raise XtraError(
            f"Cannot push to {repo_id} ({first_line(error)}). {folder} is complete. Check `hf auth login` and retry."
        ) from error
    return str(url)
