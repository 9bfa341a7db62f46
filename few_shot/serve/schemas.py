"""The JSON of requests and answers, as /openapi.json describes it."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    model_validator,
)

Label = str | StrictInt | StrictFloat


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Names(_Request):
    names: list[str] = Field([], description="Of examples, as GET /examples has them.")
    ids: list[str] = Field([], description="In place of names. An id never passes to another.")

    @model_validator(mode="after")
    def has_some(self) -> "Names":
        if not (self.names or self.ids):
            raise ValueError("give some names or ids")
        return self


class OneClass(_Request):
    label: Label | None = None
    class_id: str | None = Field(None, description="In place of the label. Renaming keeps it.")

    @model_validator(mode="after")
    def has_one(self) -> "OneClass":
        if (self.label is None) == (self.class_id is None):
            raise ValueError("give a label, or else a class_id")
        return self


class Relabelling(Names, OneClass):
    pass


class Creating(OneClass):
    empty: StrictBool = Field(False, description="It gets no images until it has an example.")


class Renaming(OneClass):
    new_label: Label | None = None
    new_class_id: str | None = Field(None, description="Of the class to merge it into.")


class Removing(OneClass):
    stamp: str | None = Field(None, description="The class's, to refuse if it has changed since.")


class Undo(_Request):
    undo: str = Field(description="The key that an edit returned.")


class Settings(_Request):
    """Those that are left out stay as they are."""

    unknown: StrictBool | None = Field(
        None, description="null is for plainly foreign images alone."
    )
    unknown_rate: StrictFloat = 0.05
    reject: StrictFloat | None = None
    good: Label | None = Field(None, description="This and the rest are for `defects`.")
    threshold: StrictFloat | None = None
    false_alarms: StrictFloat = 0.05
    turns: StrictBool | None = None


class Ids(_Request):
    ids: list[str] = Field(min_length=1)


class PileLabels(Ids):
    label: Label | None = None
    class_id: str | None = Field(None, description="In place of the label.")
    at_random: StrictBool = Field(False, description="As its question said. It feeds the estimate.")


class Paths(_Request):
    paths: list[Annotated[str, Field(max_length=1024)]] = Field(max_length=100_000)


class Place(BaseModel):
    label: str | None
    part: str | None = Field(description="train, val or test, if the folder has such parts.")


class Error(BaseModel):
    error: str
    code: str | None = Field(None, description="The kind of error, for some.")


class Health(BaseModel):
    status: str
    ready: bool = Field(
        description="Whether there are enough examples, and room, for POST /predict."
    )


class Guess(BaseModel):
    label: Label
    probability: float


class Region(BaseModel):
    box: list[int] = Field(description="Left, top, right and bottom, in the image's pixels.")
    anomaly: float


class Neighbour(BaseModel):
    id: str
    name: str
    label: Label
    path: None = Field(description="The server gives no paths.")
    similarity: float


class Prediction(BaseModel):
    """A row of `few-shot predict --json`."""

    path: str = Field(description="The upload's file name.")
    label: Label | None
    probability: float | None = None
    anomaly: float | None = Field(None, description="For `defects`, in place of a probability.")
    regions: list[Region] | None = None
    map: str | None = Field(None, description="The heat map over the image, as a data: URL.")
    rejected: bool = Field(False, description='Whether the label is the answer "unknown".')
    closest: Label | None = Field(None, description='The likeliest class of an "unknown".')
    familiarity: float | None = None
    top: list[Guess] | None = None
    nearest: list[Neighbour] | None = None
    thumbnail: str | None = Field(None, description="A JPEG, as a data: URL.")
    error: str | None = None


class PileImage(BaseModel):
    id: str
    name: str
    label: Label | None
    by_user: bool = Field(False, description="Whether the label is the user's, and no answer.")
    predicted: Label | None = Field(None, description="The answer that it had before that.")
    probability: float | None = None
    anomaly: float | None = None
    rejected: bool = False
    closest: Label | None = None


class Group(BaseModel):
    images: int
    ids: list[str] = Field(description="Of those nearest to its centre.")


class Estimate(BaseModel):
    """Of the last random questions, how many the classifier had right before it was told."""

    asked: int
    right: int
    interval95: list[float]


class Pile(BaseModel):
    images: list[PileImage]
    groups: list[Group]
    estimate: Estimate


class Question(BaseModel):
    id: str
    at_random: bool


class Small(BaseModel):
    status: Literal["none", "running", "done", "failed"] = "none"
    progress: float = Field(
        default=0, description="From 0 to 1. It ends early if a small student passes."
    )
    result: dict[str, Any] | None = Field(
        default=None, description="`student` of `distill`, and `passed`."
    )
    error: str | None = None


class State(BaseModel):
    revision: int = Field(description="The number of edits since the server started.")
    instance: str = Field(description="It changes when the server starts again.")
    warnings: list[str] = Field(description="Of images that did not suit the model.")
    files_to_come: int = Field(description="From the folder of --pile.")


class Features(BaseModel):
    path: str = Field(description="The upload's file name.")
    features: list[float] | None
    patches: list[list[list[float]]] | None = Field(None, description="[h,w,D]")
    error: str | None = None


class Addition(BaseModel):
    path: str = Field(description="The upload's file name.")
    added: bool = Field(description="False on an error, or if the class had the image already.")
    id: str | None = None
    name: str | None = None
    label: Label | None = None
    conflicts: list[str] = Field([], description="Its copies among the examples of other classes.")
    error: str | None = None


class Example(BaseModel):
    id: str
    name: str
    label: Label
    thumbnail: str = Field(description="The URL of a JPEG, relative to the server's root.")


class Edited(BaseModel):
    revision: int
    undo: str | None = Field(None, description="The key for POST /undo.")


class NewClass(Edited):
    id: str


class ClassCount(BaseModel):
    label: Label
    examples: int
    id: str
    stamp: str = Field(description="It changes with the class's examples.")


class Description(State):
    method: str
    backbone: str
    classes: list[ClassCount]
    empty_classes: list[ClassCount] = Field(description="They get no images.")
    ready: bool
    reason: str | None = Field(description="Why it is not ready.")
    pile: int = Field(description="How many images it has, or will have.")
    inspects: bool = Field(description="Whether it looks for defects.")
    good: Label | None = Field(description="The class of good parts, if it does.")
    unknown: bool | None
    unknown_rate: float
    threshold: float | None
    reject: float | None
    invert: bool
    reads_names: bool = Field(description="Whether a name alone makes a class.")
    read_only: bool
    saved_as: str | None = Field(description="The name of the file that keeps the edits.")
    image_suffixes: list[str]
    max_body_bytes: int
