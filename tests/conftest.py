import pytest
from hypothesis import settings

from ctq_spark.session import start_spark

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark():
    """The command line's own local session, started by the first test that asks for it."""
    # Naming a small input gets the JVM that starts soonest.
    session = start_spark([__file__])
    yield session
    session.stop()
