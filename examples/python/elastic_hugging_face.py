"""Fine-tunes distilgpt2 on a text file with Hugging Face's Trainer, and survives the loss of workers.

roundel run -np 2 --min-np 1 python elastic_hugging_face.py book.txt
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

from roundel.transformers import Elastic

MODEL, LENGTH = "distilbert/distilgpt2", 64

text = Path(sys.argv[1]).read_text(encoding="utf-8")
tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL).encode(text, verbose=False))
trainer = Trainer(
    AutoModelForCausalLM.from_pretrained(MODEL),
    TrainingArguments("distilgpt2-tuned", num_train_epochs=1, use_cpu=not torch.cuda.is_available()),
    train_dataset=[{"input_ids": row, "labels": row} for row in tokens.unfold(0, LENGTH, LENGTH)],
    callbacks=[Elastic()],
)
trainer.train()
trainer.save_model()
