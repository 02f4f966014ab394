"""Stages one image under each condition of the protocol."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from edge_runner.core.geometry import Box, Size
from edge_runner.core.images import Pixels
from edge_runner.core.protocol import LETTERBOX_PAD, Condition, Staging
from edge_runner.datasets.pairs import Partner
from edge_runner.datasets.samples import Sample
from edge_runner.datasets.targets import Target
from edge_runner.pipeline.compositor import Paste, gray_patch, load_frame, noise_patch
from edge_runner.pipeline.filming import stage_patches
from edge_runner.pipeline.stages import Frame, image_seed

Treatment = tuple[Condition, str | None]
"""A condition and, for `patch`, the patch's label."""
Frames = dict[Treatment, Frame]

CLEAN: Treatment = ("clean", None)
GRAY: Treatment = ("gray", None)
NOISE: Treatment = ("noise", None)


class SceneBuilder:
    def __init__(
        self, size: Size, staging: Staging, patches: Mapping[str, Pixels], pad: int = LETTERBOX_PAD
    ) -> None:
        self._size, self._staging, self._pad = size, staging, pad
        self._overlays = {CLEAN: None, GRAY: gray_patch(), NOISE: noise_patch(staging.seed)}
        self._overlays.update({("patch", label): pixels for label, pixels in patches.items()})
        self.treatments = list(self._overlays)
        self.scene_bytes = 3 * size.width * size.height
        """Of what `load` gives."""

    def treatments_of(self, sample: Sample) -> list[Treatment]:
        return self.treatments if sample.targets else [CLEAN]

    def load(self, sample: Sample) -> Frames:
        """The frames that come from files. Decoding is the slow part, so a caller may keep them."""
        frame = load_frame(sample, self._size, self._staging.resize, self._pad)
        return {CLEAN: Paste(None, self._staging.scale).apply(frame, ())}

    def stage(self, sample: Sample, loaded: Frames, treatments: Iterable[Treatment]) -> Frames:
        overlays = {each: self._overlays[each] for each in treatments}
        seed = image_seed(sample, self._staging.seed)
        staged = stage_patches(loaded[CLEAN], list(overlays.values()), self._staging, seed)
        return dict(zip(overlays, staged, strict=True))


class PhotographSceneBuilder(SceneBuilder):
    """Pastes nothing: the gray sheet and the patch are in the photographs."""

    def __init__(
        self, size: Size, staging: Staging, patch: str, partners: Mapping[str, Partner], pad: int
    ) -> None:
        super().__init__(size, staging, {}, pad)
        self._partners = partners
        self.treatments = [GRAY, ("patch", patch)]
        self.scene_bytes *= 2

    def load(self, sample: Sample) -> Frames:
        partner = self._partners[sample.name]
        frames = self._photograph(sample, None), self._photograph(partner.sample, partner.sheet)
        return dict(zip(self.treatments, frames, strict=True))

    def stage(self, sample: Sample, loaded: Frames, treatments: Iterable[Treatment]) -> Frames:
        return {each: loaded[each] for each in treatments}

    def _photograph(self, sample: Sample, sheet: Box | None) -> Frame:
        if sheet is None:
            return super().load(sample)[CLEAN]
        with_sheet = replace(sample, targets=(*sample.targets, Target(sheet)))
        frame = load_frame(with_sheet, self._size, self._staging.resize, self._pad)
        *people, moved_sheet = frame.scene.targets
        scene = frame.scene._replace(targets=tuple(people), footprints=(moved_sheet.box,))
        return frame._replace(scene=scene)
