"""The JSON of requests and answers, as /openapi.json describes it."""

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt

Label = str | StrictInt | StrictFloat


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Names(_Request):
    names: list[str] = Field(min_length=1, description="Of examples, as GET /examples has them.")


class Relabelling(Names):
    label: Label


class OneClass(_Request):
    label: Label


class Renaming(OneClass):
    new_label: Label


class Undo(_Request):
    undo: str = Field(description="The key that a removal returned.")


class Settings(_Request):
    """Those that are left out stay as they are."""

    unknown: StrictBool = False
    unknown_rate: StrictFloat = 0.05
    reject: StrictFloat | None = None


class Error(BaseModel):
    error: str


class Health(BaseModel):
    status: str
    ready: bool = Field(description="Whether there are enough examples for POST /predict.")


class Guess(BaseModel):
    label: Label
    probability: float


class Neighbour(BaseModel):
    name: str
    label: Label
    path: str | None
    similarity: float


class Prediction(BaseModel):
    """A row of `few-shot predict --json`."""

    path: str = Field(description="The upload's file name.")
    label: Label | None
    probability: float | None
    closest: Label | None = Field(None, description='The likeliest class of an "unknown".')
    familiarity: float | None = None
    top: list[Guess] | None = None
    nearest: list[Neighbour] | None = None
    thumbnail: str | None = Field(None, description="A JPEG, as a data: URL.")
    error: str | None = None


class Addition(BaseModel):
    path: str = Field(description="The upload's file name.")
    added: bool = Field(description="False on an error, or if the class had the image already.")
    name: str | None = None
    label: Label | None = None
    conflicts: list[str] = Field([], description="Its copies among the examples of other classes.")
    error: str | None = None


class Example(BaseModel):
    name: str
    label: Label
    thumbnail: str = Field(description="The URL of a JPEG, relative to the server's root.")


class Edited(BaseModel):
    revision: int


class Removed(Edited):
    undo: str = Field(description="The key for POST /undo.")


class ClassCount(BaseModel):
    label: Label
    examples: int


class Description(BaseModel):
    revision: int = Field(description="The number of edits since the server started.")
    method: str
    backbone: str
    classes: list[ClassCount]
    ready: bool
    reason: str | None = Field(description="Why it is not ready.")
    warnings: list[str] = Field(description="Of images that did not suit the model.")
    unknown: bool
    unknown_rate: float
    threshold: float | None
    reject: float | None
    invert: bool
    reads_names: bool = Field(description="Whether a name alone makes a class.")
    read_only: bool
    saved_as: str | None = Field(description="The name of the file that keeps the edits.")
    image_suffixes: list[str]
    max_body_bytes: int
