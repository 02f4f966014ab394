"""Who scores the images: builds of a model, a model behind an endpoint, specialised evaluators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edge_devices.profile import Profile
from edge_runner.core import InputError, PathLike
from edge_runner.judges import Endpoint, Evaluator, GivenEvaluator, JudgeJob, find_evaluator
from edge_runner.loading import (
    BuildRequest,
    ExportOptions,
    Source,
    obtain_builds,
    plan_builds,
    resolve_source,
)
from edge_runner.models import TORCH


@dataclass(frozen=True)
class ChosenJudges:
    source: Source | None
    requests: list[BuildRequest]
    endpoint: Endpoint | None
    evaluators: dict[str, Evaluator]

    def added_to(self, job: JudgeJob) -> JudgeJob:
        """This may download or export."""
        builds = obtain_builds(self.source, self.requests, ExportOptions()) if self.source else {}
        return job.judged_by(builds, self.endpoint, self.evaluators)


def choose_judges(
    source: Source | None,
    builds: Sequence[PathLike],
    endpoint: Endpoint | None,
    evaluators: Sequence[GivenEvaluator],
    profile: Profile,
    pull: bool = False,
    is_for_here: bool = True,
) -> ChosenJudges:
    found: dict[str, Evaluator] = {}
    for evaluator in map(find_evaluator, evaluators):
        if found.setdefault(evaluator.name, evaluator).identity != evaluator.identity:
            raise InputError(
                f"Two evaluators are called '{evaluator.name}'. Rename one, or run them in turn."
            )
    if not (source or endpoint or found):
        raise InputError("There is no judge. Pass --model, or --evaluator.")
    if not is_for_here and (endpoint or found):
        raise InputError("A board scores GGUF builds alone. Drop --endpoint and --evaluator, or score here.")
    if source is None:
        if builds or pull:
            raise InputError("--build and --pull choose the builds of a local --model. Drop them.")
        return ChosenJudges(None, [], endpoint, found)
    on_host = is_for_here and profile.soc is None
    wanted = builds or ([TORCH] if on_host and not (source.as_given or pull) else [])
    requests = plan_builds(source, wanted, profile, pull, is_for_here)
    if not is_for_here and any(request.name == TORCH for request in requests):
        raise InputError("A board has no PyTorch. Choose GGUF builds for it, such as --build q4_k_m.")
    return ChosenJudges(source, requests, endpoint, found)


def resolve_judge(model: PathLike, **settings: Any) -> Source:
    """Without the system prompt that it may have for grounding: a protocol says all that a judge is told."""
    source = resolve_source(model, system_prompt="", **settings)
    if source.model.kind != "vlm":
        raise InputError(
            f"{source.model.name} is a detector, which cannot judge. Give a vision-language model, such as "
            "smolvlm-256m."
        )
    return source
