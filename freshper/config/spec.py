"""The run spec: the keys that the trainer reads and, flat beside them, those of the run's parts."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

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
from freshper.config.chat_templates import DEFAULT_DATE, iso_date, name_or_text
from freshper.errors import UserError, unknown
from freshper.methods import Method
from freshper.objectives import AdvantageEstimator, Loss
from freshper.plugins import METHODS, PARTS, RunInfo, built_in_keys, declared_keys
from freshper.schema import AnyCase, Config, Fraction, Tau, at_most, faults, listed, omitted_if_default
from freshper.seeds import Stream, seeds

FORMAT = 3
MINIATURE = "miniature"
"""The `model` that is built from scratch for its setting."""
EXECUTION_KEYS = {
    *("zero_stage", "cpu_offload", "gradient_checkpointing", "micro_batch_tokens", "offload_reference"),
    *("parallel_episodes", "kv_cache_gb", "threads", "device", "samplers", "env_threads", "blas"),
    "fast_kernels",
}
"""The keys that decide where the work is done and how it is cut up. They alter a result by rounding."""
LORA_KEYS = {"lora_rank", "lora_alpha", "lora_modules"}
MOST_EVALUATED = 1_000_000
_PASSES_OVER_THE_POOL = 3  # as in RePO's script
_COUNT = TypeAdapter(PositiveInt)


def _word_or_count(words: tuple[str, ...], unit: str) -> BeforeValidator:
    def parse(typed: object) -> str | int:
        word = str(typed).strip().lower()
        if word in words:
            return word
        try:
            return _COUNT.validate_python(word)
        except ValidationError:
            expected = f"{', '.join(words)} or a number of {unit} above 0"
            raise ValueError(f"expected {expected}, not '{typed}'") from None

    return BeforeValidator(parse)


def _string_list(typed: object) -> object:
    """Unlike `listed`, leave commas alone, since a stop string may hold one."""
    if isinstance(typed, str):
        return [typed]
    return typed or []


SetName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$")]
SetRules = Annotated[
    dict[str, JsonValue], BeforeValidator(lambda typed: {"data": typed} if isinstance(typed, str) else typed)
]
FinalEval = Annotated[Literal["sample", "whole"] | int, _word_or_count(("sample", "whole"), "episodes")]


class Label(Config):
    """How reports show a setting."""

    title: str
    """The setting's name in tables and figures. By default it is the name of its file."""
    metric: Literal["success", "score"] = "success"
    """What runs are judged by: the rate of `success`, or the mean `score`."""
    figure: Literal["text", "vision", "controls"] = "text"
    """The figure of learning curves that shows the setting: `text`, `vision` or `controls`."""
    default_tau: Tau = 500.0
    """The τ of a run that is given none, and the one that reports show where they show only one."""
    rehearsal: bool = False
    """Whether the runs are only a rehearsal, from which reports draw no verdicts."""


class MethodLook(Config):
    """How reports show a method."""

    title: str
    """The method's name in tables and figures."""
    colour: Annotated[str, Field(pattern="^#[0-9A-Fa-f]{6}$")] | None = None
    """Its colour, as #rrggbb."""
    marker: Annotated[str, Field(pattern="^[osDdv^<>PXx+*hHp81234]$")] | None = None
    """Its marker, as matplotlib names it."""


def look_of(method: type[Method]) -> dict[str, Any]:
    """Return the values of a method's `MethodLook`."""
    return {"title": method.title or method.__name__, "colour": method.colour, "marker": method.marker}


class WarmStart(Config):
    """Supervised steps on the environment's own solutions, until a validation figure is reached."""

    until: Literal["success", "valid"]
    """The figure to reach: the rate of `success`, or the share of `valid`, well-formed replies."""
    reaches: Fraction
    """The level of that figure, from 0 to 1, at which the warm start ends."""
    learning_rate: PositiveFloat
    """The learning rate of the supervised steps."""
    batch_size: Annotated[PositiveInt, at_most(100_000)]
    """The number of demonstrations in a step."""
    max_steps: PositiveInt
    """The warm start fails if it has not reached its level after this many steps."""
    check_every: PositiveInt
    """The number of steps between two checks on the validation split."""
    check_episodes: Annotated[PositiveInt, at_most(MOST_EVALUATED)]
    """The number of episodes in a check."""
    mistake_rate: Fraction = 0.2
    """The chance that a demonstration guesses at a turn. A mistake is shown, but not imitated."""
    sets: Annotated[PositiveInt, at_most(1000)] = omitted_if_default(1)
    """The number of independent sets of start weights. A run takes the set of its seed modulo this."""
    lora: bool | None = omitted_if_default(None)
    """Train an adapter of rank 16 in the run's `dtype` and merge it, in place of training all weights in
    float32. By default a run with `lora_rank` does so, unless its model is a miniature."""


class Parts(NamedTuple):
    method: Method
    estimator: AdvantageEstimator
    loss: Loss


class RunSpec(Config):
    """Every value of one run. The keys of its method, backbone and loss are attributes too."""

    model_config = ConfigDict(extra="allow")

    # Which run it is. These are not run keys: the study or the command's options fill them in.
    format: Literal[3] = 3
    """The version of the file's format."""
    env: str
    """The setting, by the name of its file in envs/."""
    method: str
    """The method, by its built-in name or as `module:Class`."""
    seed: NonNegativeInt = 0
    """The seed from which all of the run's random numbers follow."""
    scale: str
    """The scale, by the name of its file in workflow/scales/."""
    look: MethodLook
    """How reports show the method, as its class says."""
    swept: dict[str, Any] = {}
    """The values, other than τ, in which a sweep made this run differ. Training does not read it."""

    # Problem and model
    label: Label
    """How reports show the setting. It may change at any time."""
    environment: str
    """The import path of the environment's class."""
    rules: dict[str, Any]
    """The environment's own keys, such as `max_turns`. Each may also stand by itself among the run keys."""
    model: str
    """The Hugging Face name or the folder of a model or a LoRA adapter, or `miniature`. Naming another model
    than the scale's turns the scale's warm start off, unless you also give a `warm_start` key."""
    lora_rank: Annotated[PositiveInt, at_most(1024)] | None = omitted_if_default(None)
    """Freeze the model, and train a LoRA adapter of this rank. By default all weights train."""
    lora_alpha: PositiveFloat | None = omitted_if_default(None)
    """The adapter's output is scaled by `lora_alpha` / `lora_rank`. By default it equals the rank."""
    lora_modules: Annotated[list[str], BeforeValidator(listed)] = omitted_if_default([])
    """The linear layers of the decoder that get an adapter, such as `[q_proj, v_proj]`. By default all do."""
    image_side: PositiveInt | None = None
    """Pictures are scaled to this longest side in pixels or, for Qwen, to at most its square in area. By
    default the model decides."""
    chat_template: Annotated[str | None, AfterValidator(name_or_text)] = omitted_if_default(None)
    """A chat template in place of the model's: `plain`, `chatml`, a Jinja file, or Jinja text."""
    chat_template_date: Annotated[str, BeforeValidator(iso_date)] = omitted_if_default(DEFAULT_DATE)
    """The date that a chat template gets when it asks for today's."""
    chat_template_kwargs: dict[str, JsonValue] = {}
    """Options for the chat template, such as `{enable_thinking: false}`."""
    warm_start: WarmStart | None = None
    """Imitation of the environment's solver, which makes the weights that all methods start from."""

    # Episodes
    iterations: Annotated[PositiveInt, at_most(1_000_000)] = 400
    """The number of rounds of collecting and updating."""
    batch_size: Annotated[PositiveInt, at_most(100_000)] = 128
    """The number of episodes in an iteration, and in each replayed batch."""
    group_size: PositiveInt = 1
    """The number of episodes that share a problem and a baseline. 1 means no groups."""
    problem_pool: Annotated[PositiveInt, at_most(10_000_000)] | None = None
    """Train on a pool of this many problems, in shuffled passes. `auto` makes a pool that the run passes
    over three times."""
    equal_episodes: bool = False
    """Hold every method to one batch of episodes an iteration, however many it plays at a time."""
    context: Annotated[PositiveInt, at_most(10_000_000)] = 2048
    """The most tokens in a whole episode. More than the model's positions is refused."""
    reply_tokens: PositiveInt = 128
    """The most tokens in one reply. An episode with a reply that reaches it has the stop `reply_cut`."""
    stop_strings: Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_string_list)] = []
    """A reply ends at the first of these that is outside a draft. The shipped settings give `</answer>`."""
    temperature: PositiveFloat = 0.99
    """The temperature of sampling and of the loss, and by default that of evaluation."""
    env_retries: Annotated[NonNegativeInt, at_most(100)] | None = omitted_if_default(None)
    """An episode whose environment or reward raises or times out is played again up to this many times, and
    is then lost. The retries wait 0, 1, 2, 4 and up to 30 seconds. By default a failure stops the run."""
    env_timeout: Annotated[PositiveFloat, at_most(10_000)] | None = omitted_if_default(None)
    """The seconds after which a call to the environment counts as failed. With it, calls are made outside
    the main thread."""
    max_lost_share: Fraction = omitted_if_default(0.25)
    """The run stops if an iteration or an evaluation loses more than this share of its episodes."""

    # Updates
    backbone: str = "reinforce"
    """The advantage estimator: `reinforce`, `grpo`, `ppo` or `module:Class`."""
    loss: str = "clip"
    """The loss: `clip`, `decoupled`, `masked`, `cispo`, `topr`, `gspo`, `reinforce` or `module:Class`."""
    learning_rate: PositiveFloat = 1e-6
    """The learning rate at the end of the warm-up."""
    lr_schedule: Annotated[Literal["cosine", "constant"], AnyCase] = "cosine"
    """What follows the warm-up: a `cosine` to 0, or a `constant` rate, with which a run can be extended."""
    warmup_iterations: NonNegativeInt = 10
    """The number of iterations of linear warm-up."""
    max_grad_norm: PositiveFloat = 1.0
    """The gradient is clipped to this norm."""
    ratio_clip: PositiveFloat = 0.2
    """The clip of the losses `clip` and `decoupled`, which `replay_clipped` is also measured against."""
    kl_loss: NonNegativeFloat = 0.0
    """The weight of a KL term that is added to any loss. Above 0, it needs a frozen reference model."""
    entropy_bonus: NonNegativeFloat = 0.0
    """The weight of a bonus for the policy's entropy, which goes with any loss."""
    age_unit: Annotated[Literal["updates", "iterations"], AnyCase] = "updates"
    """What ages and τ count: `updates` or `iterations`."""

    # Evaluation
    eval_every: PositiveInt = 10
    """The number of iterations between evaluations. The start and the end are always evaluated."""
    eval_episodes: Annotated[PositiveInt, at_most(MOST_EVALUATED)] = 128
    """The number of episodes in an evaluation."""
    eval_samples: Annotated[PositiveInt, at_most(1024)] = 1
    """How often an evaluation plays each problem."""
    pass_at: Annotated[list[PositiveInt], BeforeValidator(listed)] = []
    """The k of each pass@k to report, up to `eval_samples`."""
    eval_temperature: NonNegativeFloat | None = None
    """The temperature of evaluations, if it is not `temperature`. 0 is greedy."""
    test_sets: dict[SetName, SetRules] = {}
    """Further test sets by name. Each is a data file, or the rules in which it differs."""
    keep_iterations: Annotated[list[NonNegativeInt], BeforeValidator(listed)] = []
    """The iterations whose weights are kept besides the last."""
    keep_best: bool = False
    """Also keep the weights that did best on the validation split."""
    eval_split: Annotated[Literal["test", "validation"], AnyCase] = "test"
    """The split that evaluations play: `test`, or `validation` for tuning."""
    final_eval: FinalEval = "sample"
    """What the last evaluation plays: the same `sample` as the others, the `whole` split, or this many
    episodes."""

    # Engines
    device: Annotated[Literal["auto", "cuda", "cpu"], AnyCase] = "auto"
    """`cuda` stops unless torch can use a GPU, `cpu` uses none, and `auto` takes one if it can."""
    learner: Annotated[Literal["torch", "deepspeed"], AnyCase] = "torch"
    """The engine that computes gradients: `torch` or `deepspeed`."""
    sampler: Annotated[Literal["transformers", "vllm"], AnyCase] = "transformers"
    """The engine that generates: `transformers` or `vllm`."""
    dtype: Annotated[Literal["float32", "bfloat16"], AnyCase] = "float32"
    """The model computes in `float32` or `bfloat16`. The optimizer keeps float32 weights either way."""
    zero_stage: Annotated[int, Field(ge=1, le=3)] = 2
    """DeepSpeed's ZeRO stage: 1, 2 or 3."""
    cpu_offload: bool = False
    """Keep DeepSpeed's optimizer on the CPU."""
    offload_reference: bool = True
    """Keep the reference model on the CPU between its uses."""
    gradient_checkpointing: bool = False
    """Recompute activations to save memory."""
    micro_batch_tokens: Annotated[Literal["auto"] | int, _word_or_count(("auto",), "tokens")] = 4096
    """The most tokens in one forward pass, or `auto` for as many as the GPU holds. A longer episode goes
    alone."""
    fast_kernels: bool = True
    """On a GPU, use flash attention, compiled layers and CUDA graphs. `false` runs plain torch."""
    parallel_episodes: PositiveInt = 128
    """The number of episodes that a rank plays at once."""
    env_threads: Annotated[PositiveInt, at_most(1024)] = 1
    """The number of environments that step at once."""
    lag: Annotated[NonNegativeInt, at_most(64)] = 0
    """A batch is played by the weights of this many iterations earlier."""
    samplers: Annotated[NonNegativeInt, at_most(1024)] = 0
    """The number of processes that only generate. With 0, the ranks that train also play."""
    sampler_timeout: Annotated[PositiveFloat, at_most(10_000)] = 3600.0  # other ranks wait three hours
    """The seconds that the learner waits for a sampler before it saves and stops."""
    kv_cache_gb: PositiveFloat = 1.0
    """The size of vLLM's cache on each rank, in gigabytes."""
    max_logprob_gap: PositiveFloat = 0.25
    """The run stops if the sampler's and the learner's log-probs disagree by more than this."""
    threads: PositiveInt | None = None
    """The CPU threads of a rank, by default all. `mini` uses 1, so that no result depends on the cores."""
    blas: Annotated[Literal["torch", "numpy"], AnyCase] = "torch"
    """The library that multiplies float32 matrices on a CPU. `numpy` can be faster, and needs `threads=1`."""

    # Checkpoints and records
    checkpoint_every: PositiveInt | None = 10
    """The number of iterations between checkpoints, or `null`."""
    checkpoint_minutes: PositiveFloat | None = None
    """The minutes between checkpoints. One is written when either key says so, and on SIGTERM."""
    stop_patience: PositiveFloat = 20.0
    """After SIGTERM, the seconds that one call to the environment may last."""
    accept_code_change: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)] | None = None
    """Why an edit to your code is harmless to the stored runs. Each reason serves for one edit."""
    log_episodes: NonNegativeInt | None = omitted_if_default(None)
    """The log keeps this many episodes of each iteration and each evaluated set, rounded up to whole groups.
    By default it keeps all, `paper` keeps 32, and 0 turns the log off."""
    trackers: Annotated[list[Literal["tensorboard", "wandb"]], BeforeValidator(listed)] = []
    """Also log to `tensorboard`, in the run's folder, or to `wandb`. Each needs the extra of its name."""

    @model_validator(mode="before")
    @classmethod
    def _add_the_methods_defaults(cls, typed: Any) -> Any:
        if not (isinstance(typed, Mapping) and "method" in typed):
            return typed
        method = METHODS.load(METHODS.name_of_key(typed["method"]))
        # `resolve` has already moved dotted keys and the environment's rules into their blocks.
        rules = typed["rules"] if isinstance(typed.get("rules"), Mapping) else {}
        values = {key: value for key, value in method.defaults.items() if "." not in key and key not in rules}
        values["look"] = look_of(method)
        values |= typed
        for kind in PARTS:
            if kind.key in values:
                values[kind.key] = kind.name_of_key(values[kind.key])
        return values

    @field_validator("warm_start")
    @classmethod
    def _warm_up_with_lora(cls, plan: WarmStart | None, info: ValidationInfo) -> WarmStart | None:
        """A miniature starts from random weights, so an adapter would not do for it."""
        if plan and plan.lora is None and info.data.get("lora_rank") and info.data.get("model") != MINIATURE:
            return plan.model_copy(update={"lora": True})
        return plan

    @field_validator("problem_pool", mode="before")
    @classmethod
    def _size_the_pool(cls, typed: Any, info: ValidationInfo) -> Any:
        if str(typed).strip().lower() != "auto":
            return typed
        values = info.data  # a key that is missing here is itself at fault, and is reported
        problems_per_iteration = values.get("batch_size", 1) // values.get("group_size", 1)
        return max(1, values.get("iterations", 1) * problems_per_iteration // _PASSES_OVER_THE_POOL)

    @model_validator(mode="after")
    def _check_the_trainers_keys(self) -> Self:
        if self.batch_size % self.group_size:
            raise ValueError(
                f"batch_size ({self.batch_size}) must be a multiple of group_size ({self.group_size})."
            )
        if self.pass_at and self.eval_samples < max(2, *self.pass_at):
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
        for key in ("temperature", "eval_temperature"):
            if self.sampler == "vllm" and (getattr(self, key) or 0) > 2:
                raise ValueError(f"{key}: vLLM takes none above 2. Lower it, or set sampler=transformers.")
        for key in ("lora_alpha", "lora_modules"):
            if getattr(self, key) and not self.lora_rank:
                raise ValueError(f"{key} needs lora_rank. Set it, or remove {key} to train all weights.")
        if self.cpu_offload and self.learner != "deepspeed":
            raise ValueError("cpu_offload needs learner=deepspeed.")
        if self.blas == "numpy" and self.threads != 1:
            raise ValueError("blas=numpy needs threads=1. With more threads it is slower than blas=torch.")
        return self

    @model_validator(mode="after")
    def _check_the_parts_keys(self, info: ValidationInfo) -> Self:
        """Keep the keys that the run's parts declare, as they validate them, and drop those of other parts.

        The other parts are the built-in ones, and those whose keys are in the validation's context.
        """
        trainer_keys = type(self).model_fields
        declared = declared_keys(kind.load(getattr(self, kind.key)) for kind in PARTS)
        strays = self.part_keys.keys() - declared - built_in_keys() - set(info.context or ())
        if strays:
            raise ValueError(unknown("key", min(strays), {*declared, *trainer_keys}))

        parts = self.parts()
        self.part_keys.clear()
        for part in parts:
            for key, value in part.keys.model_dump(mode="json").items():
                if key not in trainer_keys:
                    self.part_keys.setdefault(key, value)
                elif not part.Keys.model_fields[key].is_required():
                    raise ValueError(
                        f"{type(part).__name__} declares {key}, one of the trainer's own keys. Rename it "
                        "or, to read the run's value, declare it without a default."
                    )
            part.check()

        tau = self.part_keys.get("tau", 1)
        if not (isinstance(tau, int | float) and tau > 0):  # folders and reports take it for a time constant
            raise ValueError(f"tau: should be a number above 0, not {tau!r}. Rename a key that is no τ.")
        method = parts.method
        if method.chooses_problems:
            self._refuse_playing_ahead("chooses its problems from what it has just seen")
        if method.resets_weights:
            self._refuse_playing_ahead("resets its weights between batches")
        return self

    def _refuse_playing_ahead(self, reason: str) -> None:
        if self.lag or self.samplers:
            raise ValueError(
                f"{'lag' if self.lag else 'samplers'}: method {self.method} {reason}, "
                "so its batches cannot be played ahead. Set lag=0 and samplers=0 for it."
            )

    @property
    def part_keys(self) -> dict[str, Any]:
        """The values of the keys of the run's method, backbone and loss."""
        assert self.__pydantic_extra__ is not None
        return self.__pydantic_extra__

    @property
    def varied(self) -> dict[str, Any]:
        """The values that tell this run from others of its setting, method and seed: `swept`, and any τ."""
        if "tau" in self.part_keys:
            return self.swept | {"tau": self.part_keys["tau"]}
        return self.swept

    def parts(self) -> Parts:
        """Return a new method, estimator and loss, not yet set up. Each gets the keys that it declares."""
        [seed] = seeds(Stream.REPLAY, self.seed)
        run = RunInfo(
            seed, self.iterations, self.batch_size, self.group_size, self.age_unit, self.problem_pool
        )
        values, built = dict(self), []
        for kind in PARTS:
            part_type = kind.load(values[kind.key])
            keys = {key: values[key] for key in part_type.Keys.model_fields if key in values}
            try:
                part = part_type(run, **keys)
            except ValidationError as error:
                raise UserError("; ".join(faults(error))) from None
            built.append(part)
            values = dict(part.keys) | values  # a key that two parts declare has the first one's default
        parts = Parts(*built)
        parts.method.estimator = parts.estimator
        return parts

    @property
    def validates(self) -> bool:
        """Whether the run needs a validation split. If not, it trains on those problems too."""
        return self.warm_start is not None or self.eval_split == "validation" or self.keep_best

    @property
    def needs_reference(self) -> bool:
        return self.kl_loss > 0 or self.parts().estimator.needs_reference

    @property
    def has_critic(self) -> bool:
        return self.parts().estimator.critic_weight > 0

    def keys_read(self) -> dict[str, Any]:
        """Return the values that can change the run, apart from its method."""
        ignored = {"method", "look", "swept"}
        values = self.model_dump()
        for part in self.parts():
            ignored |= part.ignored_keys()
            for key, value in part.keys:
                values.setdefault(key, value)  # a dump leaves some keys out at their default
        return {key: value for key, value in values.items() if key not in ignored}

    def with_seed(self, seed: int) -> Self:
        return self.model_copy(update={"seed": seed})

    def to_yaml(self) -> str:
        return yaml_files.dump(self.model_dump())


RUN_KEYS = set(RunSpec.model_fields) - {"format", "env", "method", "seed", "scale", "look", "swept"}
"""The trainer's keys that a user may set."""
