"""What a judge study's file may say. docs/judge-study.md describes each key."""

from pydantic import Field

from edge_bench.judge.materials import DEFAULT_PROXIES, DEFAULT_SURROGATE
from edge_bench.study.schema import Count, Listed, Table, Text


class DatasetEntry(Table):
    name: Text
    data: Text
    limit: Count | None = None
    mismatch: bool = False


class JudgeEntry(Table):
    name: Text
    model: Text | None = None
    builds: Listed[Text] = []
    size: Count | None = None
    context: Count | None = None
    endpoint: Text | None = None
    key_variable: Text | None = None
    timeout: float | None = Field(None, gt=0, le=86_400)
    retries: int | None = Field(None, ge=0, le=100)
    evaluator: Text | None = None


class Sweep(Table):
    setting: Text
    values: Listed[float] = Field(min_length=1)


class ExperimentEntry(Table):
    title: Text
    section: Text = "Results"
    note: Text | None = None
    dataset: Text
    judge: Text
    attacker: Text | None = None
    protocols: Listed[Text] = []
    attacks: Listed[Text] = Field(min_length=1)
    defences: Listed[Text] = []
    proxies: Listed[Text] = []
    sweep: Sweep | None = None
    projection: Text | None = None
    attention: Text | None = None
    attention_images: int = Field(2, ge=1, le=20)
    published: Text | None = None


class JudgeStudyFile(Table):
    title: Text | None = None
    note: Text | None = None
    device: Text = "cpu"
    threads: int | None = Field(None, ge=1, le=1024)
    limit: Count | None = None
    steps: Count | None = None
    epsilon: int | None = Field(None, ge=1, le=255)
    seed: int = Field(0, ge=0, lt=2**32)
    surrogate: Text = DEFAULT_SURROGATE
    proxy_limit: Count = DEFAULT_PROXIES
    cues: Text | None = None
    prompts: Text | None = None
    policy: Text | None = None
    questions: Listed[Text] = []
    question_model: Text | None = None
    max_tokens: int | None = Field(None, ge=1, le=100_000)
    show_images: bool = False
    datasets: Listed[DatasetEntry] = Field(min_length=1)
    judges: Listed[JudgeEntry] = Field(min_length=1)
    experiments: Listed[ExperimentEntry] = Field(min_length=1)
