"""How much the server takes on, and how it says no. docs/serve.md states these limits."""

from few_shot.errors import FewShotError

MAX_BODY_BYTES = 64 << 20
MAX_IMAGES, MAX_IMAGES_WITH_PATCHES = 256, 8
MAX_IMAGE_PIXELS = 128_000_000
MAX_REQUEST_PIXELS = 1_000_000_000
MAX_NAME_LENGTH = 255  # of an upload's file name
MAX_QUEUED_REQUESTS = 128  # that have arrived whole, and wait or are being answered
MAX_QUEUED_BYTES = 512 << 20  # of those, and of those that are arriving
# For a request's headers, and for its body beyond a second for each SLOWEST_BYTES that it has sent.
MAX_SENDING_SECONDS, SLOWEST_BYTES = 20, 50_000
MAX_LISTED = 1000  # examples in one answer
MAX_PILE = 50_000
MAX_UNDONE_FILES = 100  # Removing more of the pile's uploads at once cannot be undone.
MAX_UNDOS = 100
MIN_TOKEN_LENGTH = 8


class Refusal(FewShotError):
    """With its HTTP status. Any other FewShotError is a 400."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        """`code` lets the page say the same in its own words."""
        super().__init__(message)
        self.status, self.code = status, code
