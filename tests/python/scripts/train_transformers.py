"""Trains a tiny Llama with transformers' Trainer. It takes the options of TrainingArguments."""

import json

import torch
from transformers import HfArgumentParser, LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

WORDS, ROWS, LENGTH = 64, 16, 8

(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
torch.manual_seed(0)
model = LlamaForCausalLM(
    LlamaConfig(
        vocab_size=WORDS, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
    )
)
# Each row counts up from a word, so there is something to learn.
rows = (torch.randint(WORDS // 8, (ROWS, 1)) + torch.arange(LENGTH)) % WORDS
trainer = Trainer(model, arguments, train_dataset=[{"input_ids": row, "labels": row} for row in rows])
trainer.train()
if trainer.is_world_process_zero():
    print(json.dumps({"losses": [each["loss"] for each in trainer.state.log_history if "loss" in each]}))
