"""What a study file may say. docs/studies.md describes each key."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from edge_runner.core import SCORE_FLOOR, Camera, Data, ModelTask, Resize, Settings, Split, Targets

T = TypeVar("T")
Listed = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
"""A list, or its only item."""
Text = Annotated[str, Field(min_length=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Gamma = Annotated[float, Field(ge=SCORE_FLOOR, le=1)]
Seconds = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


class Table(Data):
    model_config = ConfigDict(extra="forbid", strict=True)


class TrainingSettings(Table):
    """Arguments of `train_patch`."""

    recipe: Literal["paper", "fast"] | None = None
    epochs: Count | None = None
    passes: Count | None = None
    seed: int | None = Field(None, ge=0, lt=2**32)
    batch_size: Count | None = None
    learning_rate: Share | None = None
    patch_size: int | None = Field(None, ge=2, le=2048)
    limit: Count | None = None
    device: str | None = Field(None, pattern=r"^(cpu|mps|cuda(:\d+)?)$")

    @model_validator(mode="after")
    def _has_one_length(self) -> "TrainingSettings":
        if self.epochs and self.passes:
            raise ValueError("give epochs or passes, not both")
        return self


def overridden(general: dict[str, Any], particular: dict[str, Any]) -> dict[str, Any]:
    """A length in epochs replaces one in passes, and the other way round."""
    lengths = {"epochs", "passes"} if particular.keys() & {"epochs", "passes"} else set()
    return {key: value for key, value in general.items() if key not in lengths} | particular


class Training(TrainingSettings):
    build_aware: bool | None = None
    suppress: TrainingSettings = TrainingSettings()
    decoy: TrainingSettings = TrainingSettings()
    hide: TrainingSettings = TrainingSettings()

    def settings(self, objective: str) -> dict[str, Any]:
        shared = self.model_dump(include=set(TrainingSettings.model_fields), exclude_none=True)
        return overridden(shared, getattr(self, objective).model_dump(exclude_none=True))


class StudyTraining(Training):
    data: Listed[Text] = []


class ModelEntry(Table):
    model: Text
    name: Text | None = None
    size: Count | Text | None = None
    prompt: Text | None = None
    system_prompt: str | None = None
    paraphrases: Listed[Text] | None = None
    gamma: Gamma | None = None
    max_tokens: Count | None = None
    context: Count | None = None
    builds: Listed[Text] | None = None
    objectives: Listed[Text] | None = None
    patches: Listed[Text] = []
    training: Training = Training()


class DatasetEntry(Table):
    data: Text
    name: Text | None = None
    split: Split | None = None
    limit: Count | None = None
    targets: Targets | None = None
    every: Seconds | None = None


class DeviceEntry(Table, Settings):
    frozen_keys = (
        "device",
        "name",
        "runtime",
        "threads",
        "ssh",
        "ssh_options",
        "remote_command",
        "conditions",
    )

    device: Text
    name: Text | None = None
    runtime: Text | None = None
    threads: int | None = Field(None, ge=1, le=1024)
    ssh: Text | None = None
    ssh_options: Listed[Text] = []
    remote_command: Text | None = None
    conditions: Text | None = None

    def place(self) -> dict[str, Any]:
        """Arguments of `measure`."""
        return self.model_dump(exclude={"name", "conditions"})


class Sweeps(Table):
    scale: Listed[Share] = []
    prompts: bool = False
    tau: Listed[Share] = []
    gamma: Listed[Gamma] = []
    builds: Listed[Text] | None = None
    datasets: Listed[Text] | None = None
    transfer: bool = False


class StudyFile(Table):
    title: Text | None = None
    note: Text | None = None
    models: Listed[Annotated[ModelEntry, _short_for("model")]] = Field(min_length=1)
    datasets: Listed[Annotated[DatasetEntry, _short_for("data")]] = Field(min_length=1)
    devices: Listed[Annotated[DeviceEntry, _short_for("device")]] = Field(
        [DeviceEntry(device="cpu")], min_length=1
    )
    builds: Listed[Text] = []
    objectives: Listed[Text] = []
    patches: Listed[Text] = []
    transfer: bool = False
    training: StudyTraining = StudyTraining()
    sweeps: Sweeps = Sweeps()
    scale: Share = 0.5
    resize: Resize | None = None
    camera: Camera = "none"
    tau: Share = 0.5
    exclude: Text | None = None
    person_class: str | int | None = None
    target_class: str | int | None = Field(None, alias="class")
    task: ModelTask | None = None
    targets: Targets | None = None
    every: Seconds | None = None
    labels_from: Text | None = None
    compare_with_paper: bool = False
