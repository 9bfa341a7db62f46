"""How much the server takes on, and how it says no. docs/serve.md states these limits."""

from few_shot.errors import FewShotError

MAX_BODY_BYTES = 64 << 20
MAX_IMAGES = 256
MAX_IMAGE_PIXELS = 128_000_000
MAX_REQUEST_PIXELS = 1_000_000_000
MAX_NAME_LENGTH = 255  # of an upload's file name
# Of all the requests that are being read, are waiting or are being answered.
MAX_QUEUED_REQUESTS = 128
MAX_QUEUED_BYTES = 512 << 20
MAX_SILENT_SECONDS = 30
MAX_UNDOS = 100
MIN_TOKEN_LENGTH = 8


class Refusal(FewShotError):
    """With its HTTP status. Any other FewShotError is a 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
