"""Makes Hugging Face's Trainer elastic. Import this before making the TrainingArguments."""

from roundel.transformers.callback import Elastic

__all__ = ["Elastic"]
