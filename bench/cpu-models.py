"""The cases of bench/cpu-models.js in PyTorch. It times one for each line of input. Usage: THREADS BUDGET_MS LEAST_ROUNDS"""

import functools
import json
import sys
import time
import warnings

import torch
import torch.nn.functional as F
import transformers

THREADS, BUDGET_MS, LEAST_ROUNDS = map(int, sys.argv[1:])
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
torch.set_num_threads(THREADS)
warnings.simplefilter("ignore", FutureWarning)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def least(round_, count=1):
    """The least wall time and the least CPU time of a round, after one to warm up."""
    round_()
    times, started_at = [], time.perf_counter()
    while len(times) < LEAST_ROUNDS or 1000 * (time.perf_counter() - started_at) < BUDGET_MS:
        wall, cpu = time.perf_counter(), time.process_time()
        round_()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    ms, cpu_ms = (1000 * min(column) / count for column in zip(*times))
    return {"ms": ms, "cpuMs": cpu_ms}


def ids_of(count, vocabulary):
    return (torch.arange(count) * 7919 + 13) % vocabulary


def attention(shape, dtype="f32", kvHeads=None, keys=None, causal=False, masked=False, gradient=False):
    rows, heads, queries, size = shape
    of_keys = [rows, kvHeads or heads, keys or queries, size]
    operands = [torch.randn(each, dtype=DTYPES[dtype], requires_grad=gradient) for each in (shape, of_keys, of_keys)]
    mask = torch.randn(queries, of_keys[2]) > -1 if masked else None

    def step():
        out = F.scaled_dot_product_attention(*operands, mask, is_causal=causal, enable_gqa=kvHeads is not None)
        if gradient:
            torch.autograd.grad(out.sum(), operands)

    return least(step)


@torch.inference_mode()
def encoder(rows, tokens, model):
    network = transformers.AutoModel.from_pretrained(model, add_pooling_layer=False).eval()
    ids = ids_of(rows * tokens, network.config.vocab_size).reshape(rows, tokens)
    return least(lambda: F.normalize(network(ids, attention_mask=torch.ones_like(ids)).last_hidden_state.mean(1)))


@functools.cache
def load(source):
    """In f32, as Freshet's CPU device loads it."""
    return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()


@torch.inference_mode()
def language_model(model, tokens, steps=None):
    network = load(model)
    prompt = ids_of(tokens, network.config.vocab_size)[None]
    cache, chosen = None, None

    def feed(ids):
        nonlocal cache, chosen
        out = network(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        cache, chosen = out.past_key_values, out.logits.argmax().item()

    def prefill():
        nonlocal cache
        cache = None
        feed(prompt)

    if steps is None:
        return {**least(prefill), "chosen": chosen}
    prefill()
    start = chosen

    def decode():
        nonlocal chosen
        if cache.get_seq_length() > tokens:
            cache.crop(-steps)
        chosen = start
        for _ in range(steps):
            feed(torch.tensor([[chosen]]))

    return {**least(decode, steps), "chosen": chosen}


TIMERS = {"attention": attention, "encoder": encoder, "prefill": language_model, "decode": language_model}
print(json.dumps({"torch": torch.__version__, "transformers": transformers.__version__}), flush=True)
for line in sys.stdin:
    case = json.loads(line)
    print(json.dumps(TIMERS[case.pop("kind")](**case)), flush=True)
