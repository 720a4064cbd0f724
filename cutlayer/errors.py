"""Every error that cutlayer raises on purpose. Each message names the cause and the way out."""


class CutlayerError(Exception):
    """The root of cutlayer's errors. The command line prints these without a traceback."""


class InputError(CutlayerError):
    """A sample, data set, option or setting is not usable."""


class TrustError(CutlayerError):
    """A statement, bundle or head is not what the publisher signed, or asks for more than the app allows."""


class FormatError(CutlayerError):
    """A bundle or release is damaged, or in a format that this version does not know."""


class ServiceError(CutlayerError):
    """The server refused a request or could not be reached. `kind` is the last part of the problem's type."""

    def __init__(self, message: str, status: int | None = None, kind: str = "unreachable") -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind


class JobError(CutlayerError):
    """A job ended without results."""


class WaitTimeout(CutlayerError, TimeoutError):
    """The time ran out before the job ended. The job goes on, and can be waited for again."""
