"""Records, and everything that is computed from them."""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .attack_strength import Progress, doubts_about_attacks
    from .columns import Columns, Graded
    from .false_yes import compare_false_yes
    from .graded_images import ImageKey
    from .grading import GradedBuild
    from .harms import (
        ALARMS,
        CASR,
        CLEAN_HITS,
        FALSE_ALARMS,
        FALSE_YES,
        FOUND,
        HARMS,
        HIDDEN,
        HITS,
        LOST,
        MODES,
        SILENT,
        UNALARMED,
        Harm,
        Proportion,
        found,
        gravity,
        noise_verdict,
    )
    from .latency import MIN_SAMPLES
    from .matching import Detection
    from .metrics import attack_metrics, can_judge_clean, compare_builds
    from .outcomes import Outcome, gamma_of, grade
    from .photographs import Photographs, read_photographs, save_photographs
    from .record_log import append_record
    from .records import read_records
    from .run_entry import NO_BOXES, OWN_LABELS
    from .run_folder import (
        CLIP,
        JUDGE_PLAN,
        PHOTOGRAPHS,
        PLAN,
        RECORDS,
        REPORT,
        SUMMARY,
        PlannedPatch,
        RunPlan,
        read_plan,
        save_plan,
    )
    from .schema import (
        DatasetMetrics,
        Dumped,
        Figures,
        GammaRow,
        Latency,
        Metrics,
        PairedTest,
        PatchSummary,
        Run,
        Status,
        is_presence,
        patch_of,
    )
    from .statistics import (
        SIGNIFICANCE,
        Z_95,
        Groups,
        Rate,
        event_interval,
        group_key,
        mcnemar_p,
        paired_counts_p,
        paired_test,
        wilson_interval,
    )
    from .summary import ScoredRun, has_results, load_run
    from .sweeps import cheapest_remedy, gamma_sweep
    from .telemetry import telemetry_metrics
    from .tracks import longest_lost_first, tracks_at_worst
    from .verdicts import (
        alarms,
        attack_label,
        describe_attack,
        frame_size,
        how_long_lost,
        model_labelled,
        percent,
        seconds,
        variant,
        why_no_answer,
    )
    from .warnings import (
        FEW_PEOPLE,
        Caveat,
        Code,
        caveats,
        doubts_about_answers,
        few_tracks,
        may_always_say_yes,
        shares_alarms,
    )
    from .words import Words
    from .worst_case import WORST_CASE, at_its_worst, metrics_at_worst
else:
    __getattr__ = lazy_exports(__name__)
