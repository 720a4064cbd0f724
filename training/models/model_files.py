"""The files of a pretrained model, from a folder, the Hugging Face hub or the hub's local cache."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError

from cutlayer.errors import InputError
from cutlayer.training.export.onnx_export import cause

_HUB_TIMEOUT_SECONDS = 5


class BackboneUnavailable(InputError):
    """A backbone is neither in a folder nor in the cache, and the hub did not supply it."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(
            f'The model "{name}" cannot be loaded from the hub or a folder: {reason.rstrip(".")}. '
            "Check its name and the network, or give the path of a folder that holds it."
        )


@dataclass(frozen=True)
class ModelFiles:
    """A model's files.

    Attributes:
        name: A folder, or a name on the hub.
        hub_failure: Why the hub did not answer for this model, in which case only the cache is read.
    """

    name: str
    hub_failure: str | None = None

    @staticmethod
    def find(name: str) -> "ModelFiles":
        """Ask the hub once. Left to itself, its library would retry each file for half a minute."""
        if Path(name).is_dir():
            return ModelFiles(name)
        try:
            url = huggingface_hub.hf_hub_url(name, "config.json")
            huggingface_hub.get_hf_file_metadata(url, timeout=_HUB_TIMEOUT_SECONDS)
        except Exception as error:  # the errors of the hub's HTTP library share no other base with the hub's own
            files = ModelFiles(name, cause(error))
            files.path("config.json")
            return files
        return ModelFiles(name)

    @property
    def options(self) -> dict[str, Any]:
        """Arguments for `from_pretrained`. Remote code would run whatever the model's author wrote."""
        return {"trust_remote_code": False, "local_files_only": self.hub_failure is not None}

    def path(self, file: str) -> Path | None:
        """Where one file lies on this machine, or None if the model has no such file."""
        if Path(self.name).is_dir():
            path = Path(self.name, file)
            return path if path.is_file() else None
        if self.hub_failure is not None:
            return self._cached(file, self.hub_failure)
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, file))
        except RemoteEntryNotFoundError:
            return None
        except LocalEntryNotFoundError as error:
            # A mirror of the hub may answer with a bare 404, which the library takes for a failed connection.
            if isinstance(error.__cause__, HfHubHTTPError) and error.__cause__.response.status_code == 404:
                return None
            raise

    def json(self, file: str) -> Any:
        """One JSON file's contents, or None if the model has no such file."""
        path = self.path(file)
        return json.loads(path.read_bytes()) if path else None

    def _cached(self, file: str, hub_failure: str) -> Path | None:
        try:
            found = huggingface_hub.try_to_load_from_cache(self.name, file)
        except ValueError:
            raise BackboneUnavailable(self.name, "there is no such folder") from None
        # The cache also records which files a model lacks. With no record, the file may exist and change the embedding.
        if found is None:
            raise BackboneUnavailable(self.name, hub_failure)
        return Path(found) if isinstance(found, str) else None
