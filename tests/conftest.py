import pytest
from hypothesis import settings

import hijacklib as hl

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def prior():
    return hl.Prior()
