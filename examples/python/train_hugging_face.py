"""Fine-tunes distilgpt2 on a text file with Hugging Face's Trainer. It runs under torchrun as well.

roundel run -np 2 --torch-backend roundel python train_hugging_face.py book.txt
"""

import argparse
from pathlib import Path

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    default_data_collator,
)

MODEL = "distilbert/distilgpt2"

parser = argparse.ArgumentParser(description="Fine-tunes distilgpt2 on a text file.")
parser.add_argument("text", type=Path)
parser.add_argument("--output", default="distilgpt2-tuned", help="the folder for the tuned model")
parser.add_argument("--epochs", type=int, default=1)
parser.add_argument("--batch-size", type=int, default=8, help="sequences in a step, on each worker")
parser.add_argument("--length", type=int, default=128, help="tokens in a sequence")
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(MODEL)
tokens = torch.tensor(tokenizer.encode(options.text.read_text(encoding="utf-8"), verbose=False))
if len(tokens) < options.length:
    parser.error(f"{options.text} has {len(tokens)} tokens, fewer than --length {options.length}")
sequences = tokens.unfold(0, options.length, options.length)

trainer = Trainer(
    model=AutoModelForCausalLM.from_pretrained(MODEL),
    args=TrainingArguments(
        output_dir=options.output,
        num_train_epochs=options.epochs,
        per_device_train_batch_size=options.batch_size,
        use_cpu=not torch.cuda.is_available(),
        ddp_find_unused_parameters=False,
        logging_steps=0.1,
        save_strategy="no",
        disable_tqdm=True,
    ),
    train_dataset=[{"input_ids": sequence, "labels": sequence} for sequence in sequences],
    data_collator=default_data_collator,
    processing_class=tokenizer,
)
trainer.train()
trainer.save_model()
