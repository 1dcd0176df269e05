import logging
import warnings

import pytest
import torch

torch.set_num_threads(1)
# With any handler on this logger, pytest's too, PyTorch records every step of tracing, slowly.
logging.getLogger("torch.__trace").addHandler = lambda handler: None


@pytest.fixture(autouse=True)
def seeded_and_quiet():
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
