"""JetPack 6's GPU driver, nvmap, keeps freed pages in a pool, and the kernel counts them as in use."""

import mmap

from edge_devices.board import l4t_version
from edge_devices.system import read, read_number

_PARAMETERS = "sys/module/nvmap/parameters"
_COUNTERS = "sys/kernel/debug/nvmap/pagepool"
# On Thor, CUDA does not allocate through nvmap; from L4T 39, freed memory no longer looks used.
_FIRST_UNAFFECTED_L4T = 38
_MB_PER_PAGE = mmap.PAGESIZE / 2**20

SWITCH_OFF = f"echo 0 | sudo tee /{_PARAMETERS}/enable_page_pools"


def pooled_mb() -> float | None:
    """What the pool holds now. None where there is one and, as for all but root, it cannot be read."""
    if not _limit_pages():
        return 0
    clean, dirty = (read_number(f"{_COUNTERS}/page_pool_{n}") for n in ("available_pages", "pages_to_zero"))
    return None if clean is None or dirty is None else (clean + dirty) * _MB_PER_PAGE


def unseen_pool_mb() -> float:
    """How far a pool that cannot be read may move a difference in the memory in use, either way."""
    return round(_limit_pages() * _MB_PER_PAGE, 1) if pooled_mb() is None else 0


def _limit_pages() -> int:
    if read(f"{_PARAMETERS}/enable_page_pools") != "Y":
        return 0
    if int((l4t_version() or "0").split(".")[0]) >= _FIRST_UNAFFECTED_L4T:
        return 0
    return read_number(f"{_PARAMETERS}/pool_size") or 0
