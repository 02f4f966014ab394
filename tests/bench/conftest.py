import pytest

from tests.support.runs import Images, write_run


@pytest.fixture
def run(tmp_path):
    """Writes a run; a single build is FP32."""
    folders = (tmp_path / f"run{number}" for number in range(99))

    def write(builds, images=100, **options):
        named = builds if isinstance(builds, dict) else {"fp32": builds}
        return write_run(next(folders), named, **{"data": [Images(count=images)], **options})

    return write
