"""The run spec: the keys that the trainer reads and, flat beside them, those of the run's parts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from freshper.config import yaml_files
from freshper.config.changes import EXECUTION_KEYS as EXECUTION_KEYS
from freshper.config.changes import changes
from freshper.config.chat_templates import DEFAULT_DATE, iso_date, name_or_text
from freshper.config.parts import Parts, built_in_keys
from freshper.errors import UserError, check_format, unknown
from freshper.plugins import ESTIMATORS, LOSSES, METHODS, PARTS, Kind, RunInfo, declared_keys
from freshper.schema import AnyCase, Config, Fraction, Tau, at_most, faults, listed, validate
from freshper.seeds import Stream, seeds

FORMAT = 3
MINIATURE = "miniature"
"""The `model` that is built from scratch for its setting."""

MOST_EVALUATED = 1_000_000
_AUTO_PASSES = 3  # over the problem pool, as in RePO's script
_COUNT = TypeAdapter(PositiveInt)
RulesOfATestSet = Annotated[
    dict[str, JsonValue], BeforeValidator(lambda typed: {"data": typed} if isinstance(typed, str) else typed)
]
StopStrings = Annotated[
    list[Annotated[str, Field(min_length=1)]],
    BeforeValidator(lambda typed: [typed] if isinstance(typed, str) else typed or []),
]


def _word_or_count(words: tuple[str, ...], unit: str) -> BeforeValidator:
    def parse(typed: object) -> str | int:
        word = str(typed).strip().lower()
        if word in words:
            return word
        try:
            return _COUNT.validate_python(word)
        except ValidationError:
            raise ValueError(
                f"expected {', '.join(words)} or a number of {unit} above 0, not '{typed}'"
            ) from None

    return BeforeValidator(parse)


FinalEval = Annotated[Literal["sample", "whole"] | int, _word_or_count(("sample", "whole"), "episodes")]
MicroBatchTokens = Annotated[Literal["auto"] | int, _word_or_count(("auto",), "tokens")]


class Label(Config):
    """How reports show a setting. Training does not read it."""

    title: str
    metric: Literal["success", "score"] = "success"
    figure: Literal["text", "vision", "controls"] = "text"
    default_tau: Tau = 500.0
    rehearsal: bool = False


class MethodLook(Config):
    """How reports show a run's method. The method's class gives it."""

    title: str
    colour: Annotated[str, Field(pattern="^#[0-9A-Fa-f]{6}$")] | None = None
    marker: Annotated[str, Field(pattern="^[osDdv^<>PXx+*hHp81234]$")] | None = None

    @classmethod
    def of(cls, method: Any) -> Self:
        return cls(title=method.title or method.__name__, colour=method.colour, marker=method.marker)


class WarmStart(Config):
    """Supervised steps on the environment's own solutions, until a validation figure is reached."""

    until: Literal["success", "valid"]
    reaches: Fraction
    learning_rate: PositiveFloat
    batch_size: Annotated[PositiveInt, at_most(100_000)]
    max_steps: PositiveInt
    check_every: PositiveInt
    check_episodes: Annotated[PositiveInt, at_most(MOST_EVALUATED)]
    mistake_rate: Fraction = 0.2


class RunSpec(Config):
    model_config = ConfigDict(extra="allow")

    format: Literal[3] = 3
    env: str
    method: str
    tau: Tau | None = None
    seed: NonNegativeInt = 0
    scale: str
    label: Label
    look: MethodLook
    swept: dict[str, Any] = {}
    """The keys that a study varied, with this run's values. Training does not read it."""

    environment: str
    rules: dict[str, Any]
    model: str
    image_side: PositiveInt | None = None
    # A spec leaves out the defaults of these two, so that it equals one stored before they were keys.
    chat_template: Annotated[str | None, AfterValidator(name_or_text)] = Field(
        default=None, exclude_if=lambda template: template is None
    )
    chat_template_date: Annotated[str, BeforeValidator(iso_date)] = Field(
        default=DEFAULT_DATE, exclude_if=lambda day: day == DEFAULT_DATE
    )
    chat_template_kwargs: dict[str, JsonValue] = {}
    warm_start: WarmStart | None = None

    iterations: Annotated[PositiveInt, at_most(1_000_000)] = 400
    batch_size: Annotated[PositiveInt, at_most(100_000)] = 128
    group_size: PositiveInt = 1
    problem_pool: Annotated[PositiveInt, at_most(10_000_000)] | None = None
    equal_episodes: bool = False
    context: Annotated[PositiveInt, at_most(10_000_000)] = 2048
    reply_tokens: PositiveInt = 128
    stop_strings: StopStrings = []
    temperature: PositiveFloat = 0.99

    backbone: str = "reinforce"
    loss: str = "clip"
    learning_rate: PositiveFloat = 1e-6
    lr_schedule: Annotated[Literal["cosine", "constant"], AnyCase] = "cosine"
    warmup_iterations: NonNegativeInt = 10
    max_grad_norm: PositiveFloat = 1.0
    ratio_clip: PositiveFloat = 0.2
    kl_loss: NonNegativeFloat = 0.0
    entropy_bonus: NonNegativeFloat = 0.0

    age_unit: Annotated[Literal["updates", "iterations"], AnyCase] = "updates"

    eval_every: PositiveInt = 10
    eval_episodes: Annotated[PositiveInt, at_most(MOST_EVALUATED)] = 128
    eval_samples: Annotated[PositiveInt, at_most(1024)] = 1
    pass_at: Annotated[list[PositiveInt], BeforeValidator(listed)] = []
    eval_temperature: NonNegativeFloat | None = None
    test_sets: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$")], RulesOfATestSet] = {}
    keep_iterations: Annotated[list[NonNegativeInt], BeforeValidator(listed)] = []
    keep_best: bool = False
    eval_split: Annotated[Literal["test", "validation"], AnyCase] = "test"
    final_eval: FinalEval = "sample"

    device: Annotated[Literal["auto", "cuda", "cpu"], AnyCase] = "auto"
    learner: Annotated[Literal["torch", "deepspeed"], AnyCase] = "torch"
    sampler: Annotated[Literal["transformers", "vllm"], AnyCase] = "transformers"
    dtype: Annotated[Literal["float32", "bfloat16"], AnyCase] = "float32"
    zero_stage: Annotated[int, Field(ge=1, le=3)] = 2
    cpu_offload: bool = False
    offload_reference: bool = True
    gradient_checkpointing: bool = False
    micro_batch_tokens: MicroBatchTokens = 4096
    fast_kernels: bool = True
    parallel_episodes: PositiveInt = 128
    env_threads: Annotated[PositiveInt, at_most(1024)] = 1
    lag: Annotated[NonNegativeInt, at_most(64)] = 0
    samplers: Annotated[NonNegativeInt, at_most(1024)] = 0
    sampler_timeout: Annotated[PositiveFloat, at_most(10_000)] = 3600.0  # other ranks wait three hours
    kv_cache_gb: PositiveFloat = 1.0
    max_logprob_gap: PositiveFloat = 0.25
    threads: PositiveInt | None = None
    blas: Annotated[Literal["torch", "numpy"], AnyCase] = "torch"
    checkpoint_every: PositiveInt | None = 10
    checkpoint_minutes: PositiveFloat | None = None
    stop_patience: PositiveFloat = 20.0
    accept_code_change: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)] | None = None
    trackers: Annotated[list[Literal["tensorboard", "wandb"]], BeforeValidator(listed)] = []

    @model_validator(mode="before")
    @classmethod
    def _name_the_parts(cls, values: Any) -> Any:
        if not (isinstance(values, Mapping) and "method" in values):
            return values
        method = METHODS.load(_named(METHODS, values["method"]))
        look = {"title": method.title or method.__name__, "colour": method.colour, "marker": method.marker}
        # `resolve` has already moved dotted keys and the environment's rules into their blocks.
        rules = values["rules"] if isinstance(values.get("rules"), Mapping) else {}
        flat = {key: value for key, value in method.defaults.items() if "." not in key and key not in rules}
        values = {**flat, "look": look, **values}
        return values | {kind.key: _named(kind, values[kind.key]) for kind in PARTS if kind.key in values}

    @field_validator("problem_pool", mode="before")
    @classmethod
    def _size_the_pool(cls, typed: Any, info: ValidationInfo) -> Any:
        if str(typed).strip().lower() != "auto":
            return typed
        # A key that is missing here is itself at fault, and is reported.
        iterations, episodes, group = (
            info.data.get(key, 1) for key in ("iterations", "batch_size", "group_size")
        )
        return max(1, iterations * (episodes // group) // _AUTO_PASSES)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.batch_size % self.group_size:
            raise ValueError(
                f"batch_size ({self.batch_size}) must be a multiple of group_size ({self.group_size})."
            )
        if has_tau(self.method) != (self.tau is not None):
            cure = "has no tau; remove it" if self.tau else "needs a tau above 0"
            raise ValueError(f"tau: method {self.method} {cure}.")
        if max(self.pass_at, default=1) > self.eval_samples or (self.pass_at and self.eval_samples == 1):
            raise ValueError(
                "pass_at: pass@k needs k samples of a problem, and 2 at least. Raise eval_samples."
            )
        for key, count in {"eval_episodes": self.eval_episodes, "final_eval": self.final_eval}.items():
            if isinstance(count, int) and count * self.eval_samples > MOST_EVALUATED:
                raise ValueError(f"{key} × eval_samples is over the limit of {MOST_EVALUATED:,}. Lower one.")
        if max(self.keep_iterations, default=0) > self.iterations:
            raise ValueError(
                f"keep_iterations: the run ends at iteration {self.iterations}. Remove the later ones."
            )
        for key in ("temperature", "eval_temperature") if self.sampler == "vllm" else ():
            if (getattr(self, key) or 0) > 2:
                raise ValueError(f"{key}: vLLM takes none above 2. Lower it, or set sampler=transformers.")
        if self.cpu_offload and self.learner != "deepspeed":
            raise ValueError("cpu_offload needs learner=deepspeed.")
        if self.blas == "numpy" and self.threads != 1:
            raise ValueError("blas=numpy needs threads=1. With more threads it is slower than blas=torch.")
        return self

    @model_validator(mode="after")
    def _keep_the_parts_keys(self, info: ValidationInfo) -> Self:
        """Built-in keys are passed over, as are those in the context, of a study's other parts."""
        given, fields = self.part_keys, type(self).model_fields
        own = declared_keys([kind.load(getattr(self, kind.key)) for kind in PARTS])
        for key in sorted(given.keys() - own - built_in_keys() - set(info.context or ())):
            raise ValueError(unknown("key", key, {*own, *fields}))
        parts = self.parts()
        given.clear()
        for part in parts:
            for key, value in part.keys.model_dump(mode="json").items():
                if key not in fields:
                    given.setdefault(key, value)
                elif key != "tau" and not part.Keys.model_fields[key].is_required():
                    raise ValueError(
                        f"{type(part).__name__} declares {key}, one of the trainer's own keys. Rename it "
                        "or, to read the run's value, declare it without a default."
                    )
            part.check()
        if parts.method.chooses_problems and (key := "lag" if self.lag else "samplers" * bool(self.samplers)):
            raise ValueError(
                f"{key}: method {self.method} chooses its problems from what it has just seen, so its "
                "batches cannot be played ahead. Set lag=0 and samplers=0 for it."
            )
        return self

    @property
    def part_keys(self) -> dict[str, Any]:
        assert self.__pydantic_extra__ is not None
        return self.__pydantic_extra__

    def parts(self) -> Parts:
        """New ones, not yet set up. Each gets only the keys that it declares."""
        [seed] = seeds(Stream.REPLAY, self.seed)
        run = RunInfo(
            seed, self.iterations, self.batch_size, self.group_size, self.age_unit, self.problem_pool
        )
        values, built = dict(self), []
        for kind in (METHODS, ESTIMATORS, LOSSES):
            part = kind.load(values[kind.key])
            try:
                built.append(
                    part(run, **{key: values[key] for key in part.Keys.model_fields if key in values})
                )
            except ValidationError as error:
                raise UserError("; ".join(faults(error))) from None
            values = dict(built[-1].keys) | values  # a key that two parts declare has the first one's default
        built[0].estimator = built[1]
        return Parts(*built)

    @property
    def validates(self) -> bool:
        """If not, the run trains on the validation problems too."""
        return self.warm_start is not None or self.eval_split == "validation" or self.keep_best

    @property
    def needs_reference(self) -> bool:
        return self.kl_loss > 0 or self.parts().estimator.needs_reference

    @property
    def has_critic(self) -> bool:
        return self.parts().estimator.critic_weight > 0

    def keys_read(self) -> dict[str, Any]:
        """The values that can change the run, apart from its method."""
        ignored = set().union(*(part.ignored_keys() for part in self.parts()))
        return self.model_dump(
            exclude=ignored | {"method", "look", "swept"} | (set() if self.tau else {"tau"})
        )

    def to_yaml(self) -> str:
        return yaml_files.dump(self.model_dump())

    @classmethod
    def read(cls, path: Path) -> Self:
        values = yaml_files.read_mapping(path)
        check_format(path, values.get("format", FORMAT), FORMAT)
        # Later formats added keys whose defaults do what format 1 did, and left out those that nothing read.
        return validate(cls, values | {"format": FORMAT}, path)

    def changes_from(self, stored: Self) -> list[str]:
        """One line for each key that would make this run's results differ from the stored one's."""
        return changes(stored.model_dump(), self.model_dump())


def has_tau(method: str) -> bool:
    return "tau" in METHODS.load(method).Keys.model_fields


def _named(kind: Kind, typed: object) -> str:
    try:
        return kind.name(typed)
    except UserError as error:
        raise ValueError(f"{kind.key}: {error}") from None
