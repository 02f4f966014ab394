"""The settings of a run, as commands, bundles, boards and studies share them."""

from collections.abc import Mapping
from typing import Any

from edge_runner.core.errors import InputError
from edge_runner.core.identity import Data
from edge_runner.core.protocol import Staging, Thresholds
from edge_runner.core.stored import from_options
from edge_runner.pipeline.defending import defence_names


class RunSpec(Data):
    """A new setting is one field of `Staging` if it changes records, else of `Thresholds`.

    From there it reaches the run's id, run.json, bundles, boards and study cells. The settings of the model
    go the same way inside each build's manifest, and the choice of images inside each dataset's checksum.
    """

    staging: Staging
    thresholds: Thresholds
    defences: tuple[str, ...] = ()
    """Each is measured alone, beside the undefended build."""

    @staticmethod
    def of(options: Mapping[str, Any]) -> "RunSpec":
        """From arguments named as those of `measure`. It ignores the others, and None means the default."""
        staging = from_options(Staging, **options)
        if staging.eot and staging.camera != "none":
            raise InputError("--camera turns and lights the patch already.", "Drop --eot.", option="--eot")
        return RunSpec(
            staging=staging,
            thresholds=from_options(Thresholds, **options),
            defences=defence_names(options.get("defence", ())),
        )

    def options(self) -> dict[str, Any]:
        """The arguments of `measure` that give this spec."""
        return {**dict(self.staging), **dict(self.thresholds), "defence": self.defences}

    def changed(self, **options: Any) -> "RunSpec":
        given = {name: value for name, value in options.items() if value is not None}
        return RunSpec.of(self.options() | given)

    def identity(self) -> dict[str, Any]:
        """Its part of a run's id. Records can be scored at any thresholds, so those are left out."""
        protocol = [getattr(self.staging, key) for key in Staging.frozen_keys]
        if added := self.staging.added_settings():
            protocol.append(added)
        return {"protocol": protocol, **({"defences": sorted(self.defences)} if self.defences else {})}
