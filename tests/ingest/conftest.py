import pytest

from tests.ingest.reading import read


@pytest.fixture
def read_text(tmp_path):
    """Reads text or bytes as the content of tmp_path / "input"."""

    def write_and_read(content, **options):
        (tmp_path / "input").write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / "input", **options)

    return write_and_read
