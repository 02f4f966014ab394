"""One run's results, for the terminal and as a page."""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .document import (
        Block,
        Bullets,
        Cell,
        Chart,
        Document,
        Figure,
        Noted,
        Section,
        Table,
        Text,
        printable,
        value_of,
    )
    from .opening import Opening, leading_runs, opening_of_run
    from .pictures import attack_pictures, misread_pictures, state_of
    from .table import (
        GAMMA_NOTE,
        Cells,
        build_cells,
        dataset_cells,
        gamma_cells,
        guard_cells,
        harm_cells,
        listed_facts,
        lost_time_cells,
        milliseconds,
        rate_cell,
        rate_cells,
        table_name,
    )
    from .templating import drawn, html_environment, to_html
    from .terminal import print_run, print_summary
    from .timelines import TIMELINE_NOTE, Lane, timeline_blocks
else:
    __getattr__ = lazy_exports(__name__)
