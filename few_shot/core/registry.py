"""The methods and backbones, by name. Listing them imports none, so that `--help` is quick."""

import dataclasses
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, get_type_hints

from few_shot.errors import FewShotError
from few_shot.options import KINDS, Options, flag_name, names_in, option, pick

if TYPE_CHECKING:
    from few_shot.images.preparing import ImageSettings

BuildT = TypeVar("BuildT", bound=Callable[..., Any])

_HOW_TO_REGISTER = {
    "method": '@few_shot.register_method("mine")\n  class Mine(MetricLearner): ...',
    "backbone": '@few_shot.register_backbone("mine")\n  def mine(channels, size): return a_layer',
}


class Published(NamedTuple):
    """A backbone's pretrained weights. They make its name a MODEL."""

    images: "ImageSettings"
    source: str = ""  # hf:OWNER/NAME@REVISION or a path; or none, if its function loads them
    hashes: Mapping[str, str] = {}  # the SHA-256 of each file, and of each tower of the weights
    config: Mapping[str, Any] | None = None  # names its family; without one, the names are ours
    # Each method's options, the default method first. This temperature suits most backbones.
    heads: Mapping[str, Mapping[str, Any]] = {"ridge": {"temperature": 1.35}}
    precision: str = "float32"  # of the MODEL of that name
    telltale: str = ""  # a weight by which a file with no config is taken for this backbone's


class Part(NamedTuple):
    """A method, or a backbone. The last four fields are a backbone's."""

    name: str
    build: Any
    options: Any = Options
    title: str = ""
    twin: Callable[..., Any] | None = None  # makes a plug-in's counterpart in PyTorch
    least_size: int = 1
    activations: float | Callable[[Any], float] = 0
    published: Published | None = None
    form: Any = None  # the sizes of a network that is built from a config

    def make(self, *arguments: Any, options: Any) -> Any:
        signature = inspect.signature(self.build)
        if self.options is not Options:
            arguments = (*arguments, options)
        try:
            signature.bind(*arguments)
        except TypeError as error:
            names = "encoder" if hasattr(self.build, "adapt") else "channels, size"
            names += "" if self.options is Options else ", options"
            raise FewShotError(
                f"{self.name} must take ({names}), not ({', '.join(signature.parameters)}). "
                "It is given options only if it is registered with options=, a dataclass."
            ) from error
        return self.build(*arguments)

    @property
    def source(self) -> str:
        """Where it is defined, as `--plugin` would name that."""
        module = sys.modules.get(name := getattr(self.build, "__module__", ""))
        file = getattr(module, "__file__", None)
        return Path(file).name if file and not getattr(module, "__package__", None) else name


class Registry(Mapping[str, Part]):
    """A built-in part is the file of its name, and an installed one an entry point."""

    def __init__(self, kind: str) -> None:
        self.kind, self._package = kind, f"few_shot.{kind}s"
        files = Path(__file__).parents[1].glob(f"{kind}s/[!_]*.py")
        self._built_in = {file.stem.replace("_", "-"): file.stem for file in sorted(files)}
        self._parts: dict[str, Part] = {}

    def __iter__(self) -> Iterator[str]:
        installed = sorted(entry_points(group=self._package).names)
        return iter(dict.fromkeys([*self._built_in, *self._parts, *installed]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        known = [*self._built_in, *self._parts]
        return name in known or self.is_checkpoint(name) or any(name == each for each in self)

    def is_checkpoint(self, name: object) -> bool:
        """Whether it names a backbone on the Hub or by a path, which no registered name can."""
        return (
            self.kind == "backbone" and isinstance(name, str) and bool(re.search(r"[:/\\]", name))
        )

    def __getitem__(self, name: str) -> Part:
        if self.is_checkpoint(name):
            return _checkpoint_part(name)
        if self.name_of(name) in self._built_in:
            importlib.import_module(f"{self._package}.{self._built_in[name]}")
        elif name not in self._parts:
            point = entry_points(group=self._package)[name]
            try:
                loaded = point.load()
            except (ImportError, AttributeError) as error:
                raise FewShotError(
                    f"The {self.kind} {name} is installed as {point.value}, which cannot be "
                    f"imported ({error}). Install its package again."
                ) from error
            if name not in self._parts:
                raise FewShotError(self.unregistered(loaded))
        return self._parts[name]

    def outside(self, name: str) -> dict[str, str]:
        """For a card: where a part that is not built in comes from."""
        is_ours = name in self._built_in or self.is_checkpoint(name)
        return {} if is_ours else {self.kind: self[name].source}

    def at_hand(self) -> list[Part]:
        """Without those installed parts that nobody has named."""
        return [self[name] for name in dict.fromkeys([*self._built_in, *self._parts])]

    def put(self, part: Part) -> None:
        """In place of any of its name."""
        self._parts[part.name] = part

    @contextmanager
    def temporarily(self) -> Iterator[None]:
        """What is registered inside the block is gone after it."""
        before = {part.name: part for part in self.at_hand()}
        try:
            yield
        finally:
            self._parts = before

    def part_of(self, build: object) -> Part | None:
        return next((part for part in self._parts.values() if part.build is build), None)

    def name_of(self, part: Any) -> str:
        """The name of a registered class or function; or a name itself, once it is checked."""
        if not isinstance(part, str):
            if found := self.part_of(part):
                return found.name
            raise FewShotError(self.unregistered(part))
        if part not in self:
            raise FewShotError(self.missing(part))
        return part

    def missing(self, name: str, source: object = None) -> str:
        return (
            f"There is no {self.kind} {name!r} here, only {', '.join(self)}. Give the file that "
            f"registers it{f' ({source!r})' if source else ''} to --plugin, or import it in "
            "Python, or install its package."
        )

    def options_for(self, name: str, values: Mapping[str, Any]) -> Any:
        """The part's options. Each of `values` must be one."""
        part = self[name]
        if stray := [each for each in values if each not in names_in(part.options)]:
            raise FewShotError(self.misplaced(stray[0], name) or self._no_option(stray[0], part))
        return pick(part.options, values)

    def misplaced(self, option: str, name: str) -> str | None:
        """What to say if `option` belongs to another part than `name`."""
        owners = [part.name for part in self.at_hand() if option in names_in(part.options)]
        if not owners:
            return None
        return (
            f"{flag_name(option)} belongs to --{self.kind} {' and '.join(owners)}, not to {name}. "
            f"Leave it out, or change the {self.kind}."
        )

    def adding(self, name: str, options: type | None, **traits: Any) -> Callable[[BuildT], BuildT]:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.+-]*", name):
            raise FewShotError(
                f"Give the {self.kind} a name of letters, digits and dashes:\n"
                f"  {_HOW_TO_REGISTER[self.kind]}"
            )
        if options is not None and not _is_storable(options):
            raise FewShotError(
                f"The options of {name} must be a dataclass whose fields have defaults, and are of "
                "the types bool, int, float or str, since flags set them and a card stores them."
            )

        def add(build: BuildT) -> BuildT:
            is_layer = hasattr(build, "state_dict") and not isinstance(build, type)
            if is_layer or (self.kind == "method" and not hasattr(build, "adapt")):
                raise FewShotError(self.unregistered(build))
            part = Part(name, build, options or Options, **traits)
            taken = f"{self._package}.{self._built_in[name]}" if name in self._built_in else None
            # Its own file may register a name again, as when a notebook's cell is run twice.
            if (owner := taken or self._parts.get(name, part).source) != part.source:
                raise FewShotError(f"The {self.kind} {name} exists in {owner}. Use another name.")
            self.put(part)
            return build

        return add

    def _no_option(self, option: str, part: Part) -> str:
        own = ", ".join(map(flag_name, names_in(part.options))) or "none"
        return f"There is no option {flag_name(option)}. Those of {part.name} are: {own}."

    def unregistered(self, thing: Any) -> str:
        return (
            f"{getattr(thing, '__name__', type(thing).__name__)} is not a registered {self.kind}, "
            "so no model file could say how to build it again. Register it, and use its name:\n"
            f"  {_HOW_TO_REGISTER[self.kind]}"
        )


def _is_storable(options: Any) -> bool:
    return dataclasses.is_dataclass(options) and all(
        get_type_hints(options)[each.name] in KINDS and each.default is not dataclasses.MISSING
        for each in dataclasses.fields(options)
    )


METHODS, BACKBONES = Registry("method"), Registry("backbone")


def register_method(
    name: str, *, options: type | None = None, title: str | None = None
) -> Callable[[BuildT], BuildT]:
    """Decorate a Learner class. It is made with a backbone, and its `options` if it has any."""
    return METHODS.adding(name, options, title=title or name)


def register_backbone(
    name: str,
    *,
    options: type | None = None,
    title: str | None = None,
    least_size: int = 1,
    activations: float | Callable[[Any], float] = 0,
    weights: str | os.PathLike[str] | None = None,
    images: "ImageSettings | None" = None,
) -> Callable[[BuildT], BuildT]:
    """Decorate a function of the images' channels and size, and of its `options` if it has any.

    It returns a new layer from images [N,C,H,W] to vectors [N,F] or maps [N,F,h,w]. `activations`,
    a number or a function of the options, is about what a training pass keeps for each pixel.

    With `images`, which says how to prepare them, it is pretrained, and its name is a MODEL.
    `weights` is then its state dict's file, unless the function loads that itself.
    """
    if weights and not images:
        raise FewShotError(
            "Give `images` beside `weights`, as in images=ImageSettings.imagenet(224), to say how "
            "images are prepared for them."
        )
    published = images and Published(images, str(Path(weights).absolute()) if weights else "")
    limits = {"least_size": least_size, "activations": activations, "published": published}
    return BACKBONES.adding(name, options, title=title or name, **limits)


def register_twin(of: Any) -> Callable[[BuildT], BuildT]:
    """Decorate a function that makes the PyTorch twin of a registered backbone or method.

    A backbone's takes what the backbone's own function takes. A method's takes the number of
    features, and any options, and its module maps features [S,F], their one-hot labels [S,K] and
    features [Q,F] to logits [Q,K]. The weights have the same names on both sides.
    """
    registry = METHODS if hasattr(of, "adapt") else BACKBONES
    if not (part := registry.part_of(of)):
        raise FewShotError(
            "Give `register_twin` the class or the function that was registered, as in "
            "`@few_shot.register_twin(Mine)`."
        )

    def add(twin: BuildT) -> BuildT:
        registry.put(part._replace(twin=twin))
        return twin

    return add


class _FromForm(NamedTuple):
    """Not a closure, so that a model can be pickled."""

    form: Any

    def __call__(self, channels: int, size: int, *_: object) -> Any:
        return self.form.build(size)


def configured(name: str, title: str, form: Any, published: Published, options: Any) -> Part:
    """A pretrained backbone that its `form` builds."""
    least, build = getattr(form, "patch", 32), _FromForm(form)
    return Part(name, build, options, title, None, least, form.activations(), published, form)


def register_published(name: str, title: str, form: Any, published: Published) -> None:
    BACKBONES.put(configured(name, title, form, published, Options))


def _checkpoint_part(name: str, **own: str) -> Part:
    return importlib.import_module("few_shot.backbones._checkpoint").part_of(name, **own)


@dataclass(frozen=True, init=False)
class BackboneOptions(Options):
    """A backbone's name, and its `own` options, which are also its keywords and attributes."""

    backbone: str = "conv4"
    freeze: bool = option(False, "keep the backbone's weights and statistics as they are")
    own: dict = field(default_factory=dict, hash=False, metadata={"flag": False})

    def __init__(
        self,
        backbone: Any = "conv4",
        *,
        freeze: bool = False,
        own: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        name = BACKBONES.name_of(backbone)
        chosen = asdict(BACKBONES.options_for(name, {**(own or {}), **options}))
        vars(self).update(chosen, backbone=name, freeze=freeze, own=chosen)
        self.__post_init__()

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> "BackboneOptions":
        """From a flat mapping, such as `values` gives."""
        part = BACKBONES[BACKBONES.name_of(values.get("backbone", cls.backbone))]
        names = ["freeze", *names_in(part.options)]
        return cls(part.name, **{name: values[name] for name in names if name in values})

    def activations(self, side: int) -> float:
        """About how many values one image makes, or 0 if the backbone does not say."""
        each = self.part.activations
        return side**2 * (each(self.chosen) if callable(each) else each)

    def values(self) -> dict[str, Any]:
        return {"backbone": self.backbone, "freeze": self.freeze} | self.own

    @property
    def part(self) -> Part:
        is_checkpoint = BACKBONES.is_checkpoint(self.backbone)
        return (
            _checkpoint_part(self.backbone, **self.own)
            if is_checkpoint
            else BACKBONES[self.backbone]
        )

    @property
    def chosen(self) -> Any:
        """`own`, as the backbone's dataclass."""
        return pick(self.part.options, self.own)
