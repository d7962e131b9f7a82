"""The fixtures of the system tests, and a pretrained model."""

import pytest

from harness.fixtures import *  # noqa: F403
from harness.needs import need


@pytest.fixture(scope="session")
def distilgpt2():
    """Puts the model into Hugging Face's cache, so that the jobs need no network."""
    pytest.importorskip("accelerate")
    hub = pytest.importorskip("huggingface_hub")
    files = [
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "tokenizer*",
        "vocab.json",
        "merges.txt",
    ]
    try:
        hub.snapshot_download("distilbert/distilgpt2", allow_patterns=files)
    except OSError as error:
        need(False, f"distilbert/distilgpt2 from Hugging Face's hub: {error}")
