"""The memory estimate as text: the doctor's findings, and the manual's table of what fits on one card."""

from collections import defaultdict

from freshper.config.resolve import resolve
from freshper.config.spec import MINIATURE, RunSpec
from freshper.engines import fitting
from freshper.engines.memory import GB, Gpus, peak
from freshper.engines.shapes import MODELS, Shape, shape_of
from freshper.workflow.plan import Plan

_CARDS = (24, 48, 80)


def print_memory(plan: Plan) -> bool:
    """Print what each kind of run needs, and return whether none is refused."""
    runs = [(spec, gpus) for spec, gpus in plan.kinds_of_run() if spec.model != MINIATURE]
    if not runs and any(job.gpus and not job.cards for job in plan.jobs.values()):
        print("note  memory: the GPUs' size is unknown. Give --gpu-memory, or gpu_memory_gb in cluster.yaml.")
    elif not runs:
        print("ok    memory: no run that is left trains a pretrained model on a GPU")

    specs_by_finding = defaultdict(list)
    for spec, gpus in runs:
        specs_by_finding[_finding(spec, gpus)].append(spec)
    for (label, text), specs in specs_by_finding.items():
        settings = ", ".join(dict.fromkeys(spec.env for spec in specs))
        methods = ", ".join(dict.fromkeys(spec.method for spec in specs))
        print(f"{label:5} memory for {settings} ({methods}):\n        {text}", flush=True)
    is_refused = any(label == "FAIL" for label, _ in specs_by_finding)
    if is_refused:
        print(f"      Nothing is downloaded. {fitting.HOW_TO_OVERRULE}")
    return not is_refused


def _finding(spec: RunSpec, gpus: Gpus) -> tuple[str, str]:
    """Return a label, and the run's needs by phase and part."""
    shape = shape_of(spec.model)
    if shape is None:
        return "note", f"no estimate for {spec.model}, whose config.json is missing or of an unusual decoder."
    lines = [fitting.summary(spec, shape, gpus)]
    for phase, parts in fitting.needs(spec, shape, gpus).items():
        sizes = [f"{part} {size / GB:.1f}" for part, size in parts.items() if size >= 0.05 * GB]
        lines.append(f"{phase}: {sum(parts.values()) / GB:.1f} GB ({', '.join(sizes)})")
    label = "ok"
    if fitting.verdict(spec, shape, gpus) != "fits":
        label = "FAIL" if fitting.refusal(spec, gpus) else "note"
        lines += fitting.ways_to_fit(spec, shape, gpus)
    return label, "\n        ".join(lines)


def memory_table() -> str:
    """Return, as Markdown, the keys with which each of the paper's models fits on one card of each size."""
    rows = [["Model and setting", "Training", "Needs", *(f"{size} GB" for size in _CARDS)]]
    rows.append(["---"] * len(rows[0]))
    for model in MODELS.values():
        for training, keys in (("full", {}), ("`lora_rank=16`", {"lora_rank": 16})):
            spec, shape = resolve(model.setting, "freshper", "paper", overrides=keys), model.shape()
            need = peak(fitting.needs(spec, shape, Gpus(max(_CARDS)))) / GB
            cells = [_cell(spec, shape, Gpus(size)) for size in _CARDS]
            rows.append([f"{model.hub_name}, `{model.setting}`", training, f"{need:.0f} GB", *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(spec: RunSpec, shape: Shape, gpus: Gpus) -> str:
    keys = fitting.cheapest_keys(spec, shape, gpus, keep_results=True)
    if keys is None:
        return "no"
    return f"with `{fitting.typed(keys)}`" if keys else "fits"
