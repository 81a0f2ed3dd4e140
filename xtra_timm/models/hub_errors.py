"""What went wrong with a download from the Hugging Face Hub, and what to do about it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import constants, errors
from safetensors import SafetensorError

from ..errors import XtraError, first_line

WEIGHTS = "model.safetensors"
# HTTPError is the base class of the transport that huggingface_hub uses, whichever that is.
DOWNLOAD_ERRORS = (errors.HTTPError, errors.LocalEntryNotFoundError, errors.XetDownloadError)
FOUND_BUT_REFUSED = (errors.GatedRepoError, errors.RevisionNotFoundError)


def may_be_misnamed(error: BaseException | None) -> bool:
    """Whether a failed download leaves it open that the Hub has any such repository."""
    if isinstance(error, errors.LocalEntryNotFoundError):
        return not isinstance(error.__cause__, FOUND_BUT_REFUSED)
    return isinstance(error, errors.HfHubHTTPError) and not isinstance(error, FOUND_BUT_REFUSED)


def _refusal(error: BaseException | None, repo: str, revision: str) -> str | None:
    """What the Hub's reply means, if it replied."""
    if not isinstance(error, errors.HfHubHTTPError):
        return None
    status = error.response.status_code
    if isinstance(error, errors.GatedRepoError):
        return f"{repo} is gated. Ask for access on its page on the Hub, and run `hf auth login`."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repo} has no revision {revision or 'main'!r}."
    if isinstance(error, errors.EntryNotFoundError):
        return f"{repo} is not a model that timm can load: it lacks config.json or {WEIGHTS}."
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"The Hub has no {repo}, or you are not authorised to see it. Check the name, or run `hf auth login`."
    if status in (401, 403):
        return f"You are not authorised to download {repo} (HTTP {status}). Check your token with `hf auth login`."
    return f"The Hub did not give {repo} (HTTP {status}). Try again later."


def _without_network(repo: str, revision: str, cache: Path) -> str:
    remedy = f"Check the name, or run `hf download {repo}` on a machine with a network and copy it to {cache}."
    if revision:
        url = f"https://huggingface.co/{repo}/resolve/{revision}/{WEIGHTS}"
        remedy = f"Download {url} and save it as {cache / 'snapshots' / revision / WEIGHTS}"
    return f"Cannot download {repo}, and it is not in the cache. {remedy}"


@contextmanager
def download_errors_as_advice(hub_id: str, cache_dir: str | Path | None = None) -> Iterator[None]:
    """Turn a failure to fetch or parse a Hub repository's weights into instructions."""
    repo, _, revision = hub_id.partition("@")
    cache = Path(cache_dir or constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"
    try:
        yield
    except errors.LocalEntryNotFoundError as error:  # also raised for most refusals, which are then its cause
        raise XtraError(_refusal(error.__cause__, repo, revision) or _without_network(repo, revision, cache)) from error
    except DOWNLOAD_ERRORS as error:
        cut = f"The download of {repo} was cut short ({first_line(error)}). Try again."
        raise XtraError(_refusal(error, repo, revision) or cut) from error
    except SafetensorError as error:
        raise XtraError(
            f"The weights of {repo} are damaged ({first_line(error)}). Delete {cache} and retry."
        ) from error
