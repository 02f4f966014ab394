"""What a patch is trained against: a source model, or the very files of a build. This loads no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

from edge_runner.core import InputError, PathLike, fingerprint, log, require_extra
from edge_runner.loading import Source, resolve_source
from edge_runner.models import TORCH, Build, Model
from edge_runner.pipeline import TrainedAgainst
from edge_runner.runtimes import TENSORRT


@dataclass(frozen=True)
class Attacked:
    build: Build
    """What scores the held-out images."""
    checkpoint: Build | None = None
    """For a GGUF build, the PyTorch model that takes its weights."""

    @property
    def model(self) -> Model:
        return self.build.manifest.model

    @property
    def record(self) -> TrainedAgainst:
        return TrainedAgainst.of(self.build.manifest)

    @property
    def label(self) -> str:
        build = self.build.manifest.build
        return self.model.name if build == TORCH else f"{self.model.name} ({build})"

    @property
    def libraries(self) -> list[str]:
        if self.checkpoint:
            return [self.model.library, "gguf", "llama-cpp-python"]
        return ["onnx2torch", "onnxruntime"] if self.build.manifest.files else [self.model.library]

    @property
    def sha256(self) -> str:
        """Of all that its answers depend on."""
        record = self.record
        files = [record.build_sha256] if record.build_sha256 else []
        return fingerprint([self.model.identity(), record.source_sha256, *files])


def check_trainable(source: Source) -> None:
    given = source.as_given.manifest if source.as_given else None
    if source.model.is_function:
        raise InputError(
            f"{source.model.name} is a Python function, which gives no gradient to train a patch with.",
            "Attack it with --search, or train one on a similar model and pass it to edge-run as --patch.",
        )
    if given and given.runtime == TENSORRT:
        raise InputError(
            f"Cannot train through the engine {source.path}, whose weights cannot be read. Train on the ONNX "
            "file that it was built from, or attack it with --search."
        )
    check_is_sound(source)


def check_is_sound(source: Source) -> None:
    given = source.as_given.manifest if source.as_given else None
    if given and given.parity and given.is_broken:
        raise InputError(f"The build {source.path} is broken: {given.parity.reason}. Export it again.")


def attacked_builds(sources: Sequence[Source], checkpoints: Sequence[PathLike] = ()) -> list[Attacked]:
    """`checkpoints` are the folders that GGUF builds among `sources` were made from."""
    for source in sources:
        check_trainable(source)
    if checkpoints and not any(source.as_given and source.model.kind == "vlm" for source in sources):
        raise InputError("--source goes with a GGUF build as --model. Drop it, or give that build.")
    offered = [resolve_source(checkpoint) for checkpoint in checkpoints]
    return check_distinct([_attacked(source, offered) for source in sources])


def check_distinct(found: list[Attacked]) -> list[Attacked]:
    hashes = [attacked.sha256 for attacked in found]
    for attacked, sha256 in zip(found, hashes, strict=True):
        if hashes.count(sha256) > 1:
            raise InputError(f"--model gives {attacked.label} twice. Give each model or build once.")
    return found


def _attacked(source: Source, offered: list[Source]) -> Attacked:
    build = source.as_given
    if build is None:
        return Attacked(source.torch_build)
    if source.model.kind != "vlm":
        require_extra("train", "Training against an ONNX graph")
        return Attacked(build)
    require_extra("gguf", "Training against a GGUF build")
    origin = _origin(source, build, offered).torch_build
    if origin.manifest.source_sha256 != build.manifest.source_sha256:
        log.warning(
            "Nothing shows that %s was made from %s, which supplies the weights that it holds in F32.",
            source.path,
            origin.manifest.model.name,
        )
    return Attacked(build, origin.with_model(source.model))


def _origin(source: Source, build: Build, offered: list[Source]) -> Source:
    model = source.model
    fitting = [other for other in offered if other.as_given is None and other.model.family == model.family]
    for other in fitting:
        if other.model.own_sha256 == build.manifest.source_sha256:
            return other
    parity = build.manifest.parity
    is_from_elsewhere = parity is not None and parity.verdict == "not checked"
    if len(fitting) == 1 and (is_from_elsewhere or not model.checkpoint):
        return fitting[0]
    if model.checkpoint:
        return Source(model)
    raise InputError(
        f"The weights of {source.path} have to be loaded into the PyTorch model that it was made from. Give "
        f"that {model.family} checkpoint's folder or catalogue name as --source."
    )
