"""The run spec: everything that one training run reads."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from freshper.config import yaml_files
from freshper.config.methods import KEYS_READ, METHODS, Coefficients, Method, Priority
from freshper.config.schema import Config, listed, validate
from freshper.errors import check_format, choose

FORMAT = 3
MINIATURE = "miniature"
"""The `model` that is built from scratch for its setting."""

Fraction = Annotated[float, Field(ge=0, le=1)]
Tau = Annotated[
    float,
    Field(gt=0, allow_inf_nan=True),
    BeforeValidator(lambda typed: "inf" if typed in ("∞", ".inf") else typed),
]
StopStrings = Annotated[
    list[Annotated[str, Field(min_length=1)]],
    BeforeValidator(lambda typed: [typed] if isinstance(typed, str) else typed or []),
]


class Label(Config):
    """How reports show a setting. Training does not read it."""

    title: str
    metric: Literal["success", "score"] = "success"
    figure: Literal["text", "vision", "controls"] = "text"
    default_tau: Tau = 500.0
    rehearsal: bool = False


class WarmStart(Config):
    """Supervised steps on the environment's own solutions, until a validation figure is reached."""

    until: Literal["success", "valid"]
    reaches: Fraction
    learning_rate: PositiveFloat
    batch_size: PositiveInt
    max_steps: PositiveInt
    check_every: PositiveInt
    check_episodes: PositiveInt
    mistake_rate: Fraction = 0.2


class RunSpec(Config):
    format: Literal[3] = 3
    env: str
    method: str
    tau: Tau | None = None
    seed: NonNegativeInt = 0
    scale: str
    label: Label
    swept: dict[str, Any] = {}
    """The keys that a study varied, with this run's values. Training does not read it."""

    environment: str
    rules: dict[str, Any]
    model: str
    image_side: PositiveInt | None = None
    chat_template_kwargs: dict[str, JsonValue] = {}
    warm_start: WarmStart | None = None

    iterations: PositiveInt = 400
    batch_size: PositiveInt = 128
    group_size: PositiveInt = 1
    context: PositiveInt = 2048
    reply_tokens: PositiveInt = 128
    stop_strings: StopStrings = []
    temperature: PositiveFloat = 0.99

    backbone: Literal["reinforce", "grpo", "ppo"] = "reinforce"
    learning_rate: PositiveFloat = 1e-6
    warmup_iterations: NonNegativeInt = 10
    max_grad_norm: PositiveFloat = 1.0
    gamma: Fraction = 1.0
    ratio_clip: PositiveFloat = 0.2
    advantage_clip: PositiveFloat = 0.2
    kl_loss: NonNegativeFloat = 0.0
    kl_reward: NonNegativeFloat = 0.0
    entropy_bonus: NonNegativeFloat = 0.0
    gae_lambda: Fraction = 0.95
    value_loss: PositiveFloat = 0.05

    replay_updates: NonNegativeInt = 2
    capacity: PositiveInt = 50_000
    alpha: NonNegativeFloat = 0.6
    final_alpha: NonNegativeFloat | None = None
    beta: Fraction = 0.4
    epsilon: PositiveFloat = 1e-6
    priority: Priority = "reward"
    td_steps: PositiveInt = 1
    importance_weights: bool = False
    age_unit: Literal["updates", "iterations"] = "updates"
    whiten_replay: bool = False
    replay_ratio: Annotated[float, Field(ge=0.001)] = 3.0
    positive_bias: Annotated[float, Field(ge=0, lt=1)] = 0.0
    window: PositiveInt = 4
    coefficients: Coefficients = "adaptive"
    divergence_bound: Annotated[float, Field(ge=1)] = 2.0

    eval_every: PositiveInt = 10
    eval_episodes: PositiveInt = 128
    eval_split: Literal["test", "validation"] = "test"
    final_eval: Literal["sample", "whole"] = "sample"

    device: Literal["auto", "cuda", "cpu"] = "auto"
    learner: Literal["torch", "deepspeed"] = "torch"
    sampler: Literal["transformers", "vllm"] = "transformers"
    dtype: Literal["float32", "bfloat16"] = "float32"
    zero_stage: Annotated[int, Field(ge=1, le=3)] = 2
    cpu_offload: bool = False
    offload_reference: bool = True
    gradient_checkpointing: bool = False
    micro_batch_tokens: PositiveInt = 4096
    parallel_episodes: PositiveInt = 128
    kv_cache_gb: PositiveFloat = 1.0
    max_logprob_gap: PositiveFloat = 0.25
    threads: PositiveInt | None = None
    checkpoint_every: PositiveInt | None = 10
    checkpoint_minutes: PositiveFloat | None = None
    trackers: Annotated[list[Literal["tensorboard", "wandb"]], BeforeValidator(listed)] = []

    @field_validator("method")
    @classmethod
    def _known_method(cls, typed: str) -> str:
        return choose("method", typed, METHODS)

    @field_validator(
        "device",
        "final_eval",
        "learner",
        "sampler",
        "dtype",
        "priority",
        "age_unit",
        "eval_split",
        "backbone",
        "coefficients",
        mode="before",
    )
    @classmethod
    def _any_case(cls, typed: object) -> object:
        return typed.lower() if isinstance(typed, str) else typed

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.capacity < self.batch_size and self.scheme.reuse != "window":
            raise ValueError(
                f"capacity ({self.capacity}) is below batch_size ({self.batch_size}). "
                f"Raise capacity to {self.batch_size} or more."
            )
        if self.batch_size % self.group_size:
            raise ValueError(
                f"batch_size ({self.batch_size}) must be a multiple of group_size ({self.group_size})."
            )
        if self.scheme.decays != (self.tau is not None):
            cure = "needs a tau above 0" if self.scheme.decays else "has no tau; remove it"
            raise ValueError(f"tau: method {self.method} {cure}.")
        if self.cpu_offload and self.learner != "deepspeed":
            raise ValueError("cpu_offload needs learner=deepspeed.")
        return self

    @model_validator(mode="after")
    def _backbone_fits(self) -> Self:
        if self.backbone != "reinforce" and not self.scheme.clipped:
            raise ValueError(
                f"backbone: {self.method} estimates the plain policy gradient, which {self.backbone}'s "
                "clipped loss and rescaled advantages would bias. Set backbone=reinforce for it."
            )
        if self.backbone == "grpo" and self.group_size < 2:
            raise ValueError("backbone: grpo compares the episodes of a group. Set group_size to 2 or more.")
        if self.priority == "td" and not self.has_critic and "priority" not in self.unread_keys:
            raise ValueError(
                f"priority: td needs a critic, and {self.backbone} has none. "
                "Set backbone=ppo, or priority=advantage."
            )
        return self

    @property
    def scheme(self) -> Method:
        return METHODS[self.method]

    @property
    def needs_reference(self) -> bool:
        return self.kl_loss > 0 or self.kl_reward > 0

    @property
    def has_critic(self) -> bool:
        return self.backbone == "ppo"

    @property
    def unread_keys(self) -> set[str]:
        """Those that cannot change a run of this method and backbone."""
        unread = set().union(*KEYS_READ.values()) - KEYS_READ[self.scheme.reuse]
        read_if = {
            "gae_lambda": self.has_critic,
            "value_loss": self.has_critic,
            "td_steps": self.priority == "td",
            "beta": self.importance_weights,
            "divergence_bound": self.coefficients == "fixed",
            "advantage_clip": self.scheme.clipped,
            "age_unit": self.scheme.reuse != "none",
            **dict.fromkeys(["alpha", "final_alpha"], self.priority != "constant" or self.scheme.has_decay),
            "priority": self.scheme.priority != "constant",
        }
        return unread | {key for key, read in read_if.items() if not read}

    def to_yaml(self) -> str:
        return yaml_files.dump(self.model_dump())

    @classmethod
    def read(cls, path: Path) -> Self:
        values = yaml_files.read_mapping(path)
        check_format(path, values.get("format", FORMAT), FORMAT)
        # Later formats only added keys, whose defaults do what format 1 did.
        return validate(cls, values | {"format": FORMAT}, path)

    def changes_from(self, stored: Self) -> list[str]:
        """One line for each key that would make this run's results differ from the stored one's."""
        old, new = (_flat(spec.model_dump(exclude=_MAY_CHANGE)) for spec in (stored, self))
        return [
            f"{key}: {old.get(key)} -> {new.get(key)}" for key in old | new if old.get(key) != new.get(key)
        ]


# These decide where the work is done and how it is cut up. They change a result by rounding at most.
EXECUTION_KEYS = {
    *("zero_stage", "cpu_offload", "gradient_checkpointing", "micro_batch_tokens"),
    *("parallel_episodes", "kv_cache_gb", "threads", "device", "offload_reference"),
}
_MAY_CHANGE = EXECUTION_KEYS | {
    *("label", "swept", "checkpoint_every", "checkpoint_minutes", "max_logprob_gap", "trackers")
}


def _flat(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
