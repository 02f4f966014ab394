"""The tables and figures of Liang et al. (2026), with the published values beside ours."""
