"""Find CoTracker's package and weights, without importing either."""

from importlib.util import find_spec
from pathlib import Path

from fsar.errors import FsarError

REPOSITORY = "facebook/cotracker3"
REVISION = "bf55ea50d4390e1820a267f131cd6587240fb2c5"
FILE = "scaled_offline.pth"
REMEDY = (
    f"Get {FILE} from the Hugging Face model {REPOSITORY} and pass --tracker-weights FILE, "
    "or use --tracker flow, which needs no weights."
)


def find_cotracker_weights(weights: Path | None) -> Path:
    """The file that the user named, or else the published one, which is downloaded once."""
    if find_spec("cotracker") is None:
        raise FsarError(
            "The cotracker package is not installed. Install it with `pip install '.[cotracker]'` in fsar's "
            "checkout (its weights are then downloaded, or read from --tracker-weights FILE), "
            "or use --tracker flow, which needs neither."
        )
    if weights is None:
        return _download()
    weights = weights.expanduser()
    if not weights.is_file():
        raise FsarError(f"There is no file {weights} with CoTracker's weights. {REMEDY}")
    return weights.absolute()


def _download() -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(REPOSITORY, FILE, revision=REVISION))
    except Exception as error:  # the hub passes on the errors of whichever HTTP library it uses
        raise FsarError(
            f"CoTracker's weights could not be downloaded ({type(error).__name__}). {REMEDY}"
        ) from error
