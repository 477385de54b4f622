"""Which arms each figure of learning curves shows: the paper's in its five, and the rest a few at a time."""

from collections.abc import Iterable, Iterator, Sequence

from freshper.report.arm import Arm, grouped, plainest, tau_distance
from freshper.report.claims import paper
from freshper.report.effort import Effort
from freshper.report.figures.curves import Curves
from freshper.report.figures.pages import Page, ablation, curves_page
from freshper.report.methods import BASELINE, CONTROLS, is_users_own
from freshper.report.study import Setting

MOST_CURVES = 5  # more bands than this hide each other
BESIDE_REFERENCES = MOST_CURVES - 2  # on-policy and FreshPER take two

Choice = tuple[Setting, list[Arm]]


def paper_pages(settings: Sequence[Setting], against: Effort) -> dict[str, Page]:
    """The paper's five figures, in its order. Without its three methods, they show what the study has."""
    sweeps = [(s, _central(s, _first_sweep(s))) for s in settings]
    pairs = [(s, s.weight_pair(paper.WEIGHTS_TAU)) for s in settings]
    return {
        "text": _main(settings, "text", against),
        "vision": _main(settings, "vision", against),
        "tau": _preferring(paper.TAU_SETTINGS, sweeps, against),
        "controls": _main(settings, "controls", against),
        "importance_weights": _preferring(paper.WEIGHTS_SETTINGS, pairs, against),
    }


def further_pages(settings: Sequence[Setting], drawn: Iterable[Page], against: Effort) -> dict[str, Page]:
    """The other methods, and the rest of the paper's two ablations."""
    panels = [panel for page in drawn for panel in page.panels]

    def is_new(arms: list[Arm]) -> bool:
        return not any(set(arms) <= set(panel.arms) for panel in panels)

    def page(choices: Iterable[Choice]) -> Page:
        return curves_page(ablation([choice for choice in choices if is_new(choice[1])], against))

    def methods(are_controls: bool) -> Iterator[Choice]:
        for setting in settings:
            arms = [
                arm for arm in setting.main_arms() if arm.method not in (*paper.THREE_METHODS, "freshper_is")
            ]
            chosen = [arm for arm in arms if (arm.method in CONTROLS) == are_controls]
            yield from ((setting, some) for some in _few_at_a_time(chosen) if is_new(some))

    return {
        "control_methods": _beside_references([*methods(are_controls=True)], against),
        "other_methods": _beside_references([*methods(are_controls=False)], against),
        "tau_other_settings": page((s, _central(s, _first_sweep(s))) for s in settings),
        "tau_other_values": _other_taus(settings, against),
        "importance_weights_other": page((s, [*pair]) for s in settings for pair in s.weight_pairs()),
    }


def remaining_page(settings: Sequence[Setting], drawn: Iterable[Page], against: Effort) -> Page:
    """Every arm that no other figure has, besides the second searches. A heat map's copies count too."""
    panels = [panel for page in drawn for panel in page.panels]
    choices = []
    for setting in settings:
        shown = {arm.full_name for panel in panels if panel.setting is setting for arm in panel.arms}
        left = [arm for arm in setting.arms if arm.full_name not in shown and not arm.is_second_search]
        for arms in grouped(left, lambda arm: (arm.method, arm.swept)):
            choices += [(setting, some) for some in _few_at_a_time(arms)]
    return _beside_references(choices, against)


def main_arms_by_panel(setting: Setting) -> list[list[Arm]]:
    """All in one panel if they fit, or else a few at a time beside on-policy and FreshPER."""
    if len(arms := setting.main_arms()) <= MOST_CURVES:
        return [arms]
    references = [arm for arm in arms if arm.method in (BASELINE, "freshper")]
    return [references + some for some in _few_at_a_time([arm for arm in arms if arm not in references])]


def _main(settings: Sequence[Setting], figure: str, against: Effort) -> Page:
    own = [setting for setting in settings if setting.spec.figure == figure]
    choices = [(s, [arm for arm in s.main_arms() if arm.method in paper.THREE_METHODS]) for s in own]
    arms = [arm for _, arms in choices for arm in arms]
    if {arm.method for arm in arms} != set(paper.THREE_METHODS) or not any(arm.curves for arm in arms):
        choices = [(s, _as_many_as_fit(s.main_arms())) for s in own]
    left_out = [arm for s, arms in choices for arm in s.main_arms() if arm.curves and arm not in arms]
    titles = ", ".join(dict.fromkeys(arm.name for arm in left_out if is_users_own(arm.method)))
    remark = f"For {titles}, see the figure other_methods." * bool(titles)
    return curves_page([Curves(setting, arms, against) for setting, arms in choices if arms], remark)


def _as_many_as_fit(arms: list[Arm]) -> list[Arm]:
    """Finished arms first, and among them on-policy, FreshPER and the user's own."""

    def rank(arm: Arm) -> tuple[bool, ...]:
        return not arm.curves, arm.method not in (BASELINE, "freshper"), not is_users_own(arm.method)

    kept = sorted(arms, key=rank)[:MOST_CURVES]
    return [arm for arm in arms if arm in kept]


def _preferring(envs: Sequence[str], choices: list[Choice], against: Effort) -> Page:
    """On the paper's settings alone, if they have anything to show."""
    papers = [choice for choice in choices if choice[0].spec.env in envs]
    return curves_page(ablation(papers, against) or ablation(choices, against))


def _first_sweep(setting: Setting) -> list[Arm]:
    """Of τ: FreshPER's if it has one."""
    sweeps = setting.tau_sweeps()
    return plainest([arms for arms in sweeps if arms[0].method == sweeps[0][0].method])


def _central(setting: Setting, sweep: list[Arm]) -> list[Arm]:
    """The paper's τ if the sweep has two of them, or else as many as fit of those nearest the default."""
    if len(papers := [arm for arm in sweep if arm.tau in paper.TAUS]) > 1:
        return papers
    nearest = sorted(sweep, key=lambda arm: tau_distance(arm.tau, setting.spec.default_tau))
    return [arm for arm in sweep if arm in nearest[: MOST_CURVES - 1]]


def _other_taus(settings: Sequence[Setting], against: Effort) -> Page:
    panels = []
    for setting in settings:
        sweep = _first_sweep(setting)
        central = _central(setting, sweep)
        for some in _few_at_a_time([arm for arm in sweep if arm not in central]):
            reference = setting.nearest_default(central)
            arms = setting.beside_baseline([arm for arm in sweep if arm in (*some, reference)])
            panels += [Curves(setting, arms, against, reference)] * any(arm.curves for arm in some)
    return curves_page(panels)


def _beside_references(choices: list[Choice], against: Effort) -> Page:
    if not any(arm.curves for _, arms in choices for arm in arms):
        return curves_page([])
    panels = []
    for setting, arms in choices:
        methods = {arm.method for arm in arms}
        references = [setting.counterpart(arms[0], m) for m in (BASELINE, "freshper") if m not in methods]
        panels.append(Curves(setting, [*filter(None, references), *arms], against))
    return curves_page(panels)


def _few_at_a_time(arms: list[Arm]) -> list[list[Arm]]:
    return [arms[first:][:BESIDE_REFERENCES] for first in range(0, len(arms), BESIDE_REFERENCES)]
