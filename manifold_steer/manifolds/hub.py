"""Files on the Hugging Face Hub, by the addresses that its own tools use."""

import re
from pathlib import Path
from urllib.parse import unquote

_PREFIXES = ("hf://", "https://huggingface.co/")
_REPOSITORY = r"(?:(?P<type>dataset|space)s/)?(?P<repository>[^/@]+/[^/@]+)"
_ADDRESSES = (
    re.compile(rf"hf://{_REPOSITORY}(?:@(?P<revision>[^/]+))?/(?P<file>.+)"),
    # This is the link that a browser shows for the file.
    re.compile(
        rf"https://huggingface\.co/{_REPOSITORY}/(?:blob|resolve)/(?P<revision>[^/]+)/"
        r"(?P<file>[^?]+)(?:\?.*)?"
    ),
)


def is_address(path: str | Path) -> bool:
    """Only an explicit address leads to the network, so a mistyped local path never does."""
    return str(path).startswith(_PREFIXES)


def download(address: str | Path) -> Path:
    """The file's place in the Hub's cache, which it is fetched into if need be."""
    from huggingface_hub import errors, hf_hub_download

    matches = [match for form in _ADDRESSES if (match := form.fullmatch(str(address)))]
    if not matches:
        raise ValueError(f'{address} names no file. Write "hf://owner/repository/file".')
    parts = matches[0].groupdict()
    try:
        cached = hf_hub_download(
            parts["repository"],
            unquote(parts["file"]),
            repo_type=parts["type"],
            revision=parts["revision"] and unquote(parts["revision"]),
        )
    except (errors.EntryNotFoundError, errors.HfHubHTTPError) as error:
        raise FileNotFoundError(f"Cannot get {address} from the Hub: {error}") from error
    return Path(cached)
