"""The step of finetune.js in transformers with PEFT, under torch.compile. Needs no network, and prints JSON.

Usage: python3 bench/finetune.py MODEL [--batch 4] [--length 2048] [--documents 1] [--rounds 5] [--eager]

The adapters are f32 and the step runs under autocast, as transformers' Trainer has it. The loss is part of the compiled model.
"""

import argparse
import json
import statistics
import time

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

STEPS, RATE = 4, 1e-4
ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"

parser = argparse.ArgumentParser()
parser.add_argument("model")
for name, usual in {"batch": 4, "length": 2048, "documents": 1, "rounds": 5}.items():
    parser.add_argument(f"--{name}", type=int, default=usual)
parser.add_argument("--eager", action="store_true")
options = parser.parse_args()

torch.manual_seed(0)
base = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16 if ON_GPU else torch.float32).to(DEVICE)
model = get_peft_model(base, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")).train()
parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
optimiser = torch.optim.AdamW(parameters, lr=RATE, weight_decay=0, fused=ON_GPU)

index = torch.arange(options.batch * options.length, device=DEVICE).view(options.batch, -1)
tokens, targets = ((i * i * 31 + i * 7919) % base.config.vocab_size for i in (index, index + 1))
inputs = {"input_ids": tokens, "labels": tokens, "shift_labels": targets, "use_cache": False}
if options.documents > 1:
    inputs["position_ids"] = index % options.length % -(-options.length // options.documents)
else:
    # A traced model cannot see that its rows are not packed, and would build a mask, which rules out flash attention.
    inputs["attention_mask"] = torch.empty(0, 0, 0, 0)
    for layer in base.model.layers:
        layer.register_forward_pre_hook(lambda _, args, named: (args, {**named, "attention_mask": None}), with_kwargs=True)


def loss_of():
    return model(**inputs).loss


forward = loss_of if options.eager else torch.compile(loss_of, dynamic=False)


def step():
    with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
        loss = forward()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(parameters, 1.0)
    optimiser.step()
    optimiser.zero_grad(set_to_none=True)
    return loss.detach()


start = time.perf_counter()
first_loss = step().item()
first_step_seconds = time.perf_counter() - start
times = []
for turn in range(-1, options.rounds):
    start = time.perf_counter()
    last_loss = [step() for _ in range(STEPS)][-1].item()
    if turn >= 0:
        times.append((time.perf_counter() - start) / STEPS * 1000)
    elif ON_GPU:
        # Compiling tries kernels out on memory of its own.
        torch.cuda.reset_peak_memory_stats()
if not last_loss < first_loss:
    raise SystemExit(f"The loss went from {first_loss} to {last_loss}.")
ms = statistics.median(times)
print(json.dumps({
    "ms": ms,
    "tokensPerSecond": 1000 * tokens.numel() / ms,
    "peakBytes": torch.cuda.max_memory_allocated() if ON_GPU else None,
    "firstStepSeconds": first_step_seconds,
    "firstLoss": first_loss,
    "lastLoss": last_loss,
}))
