"""Language models under PyTorch, to compare with. Needs torch and transformers, and no network.

make DIR  saves seeded random bf16 models of real shapes, with transformers' logits for llm-accuracy.js.
time DIR  times prefill and decode of DIR/llama-1b, and prints JSON.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, GPT2Config

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PREFILL, CHECKED_STEPS, TIMED_STEPS = 512, 8, 64


def configs(tiny):
    """The shapes of published models. A name that ends in a count of layers has only that many."""

    def family(kind, vocabulary, hidden, intermediate, layers, heads, kv_heads, context, tied=True, **rest):
        if tiny:
            vocabulary, hidden, intermediate, layers = 500, 8 * heads, 96, 2
        return AutoConfig.for_model(
            kind, vocab_size=vocabulary, hidden_size=hidden, intermediate_size=intermediate, num_hidden_layers=layers,
            num_attention_heads=heads, num_key_value_heads=kv_heads, max_position_embeddings=context,
            tie_word_embeddings=tied, bos_token_id=None, eos_token_id=None, pad_token_id=None, **rest,
        )

    def rope(base, kind="default", **rest):
        return {"rope_type": kind, "rope_theta": base, **rest}

    llama3 = rope(5e5, "llama3", factor=32.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=8192)
    return {
        "gpt2": GPT2Config(bos_token_id=None, eos_token_id=None, **({"vocab_size": 500, "n_embd": 96, "n_layer": 2} if tiny else {})),
        "qwen2-0.5b": family("qwen2", 151936, 896, 4864, 24, 14, 2, 32768, rope_parameters=rope(1e6)),
        "smollm2-135m": family("llama", 49152, 576, 1536, 30, 9, 3, 8192, rms_norm_eps=1e-5, rope_parameters=rope(1e5)),
        "llama-1b": family("llama", 128256, 2048, 8192, 16, 32, 8, 131072, rms_norm_eps=1e-5, rope_parameters=llama3),
        "llama-8b": family("llama", 128256, 4096, 14336, 32, 32, 8, 131072, False, rms_norm_eps=1e-5, rope_parameters=llama3),
        "mistral-7b-4": family("mistral", 32000, 4096, 14336, 4, 32, 8, 32768, False, sliding_window=256),
        "qwen3-0.6b": family("qwen3", 151936, 1024, 3072, 28, 16, 8, 40960, head_dim=128, rope_parameters=rope(1e6)),
        "qwen3-30b-a3b-2": family("qwen3_moe", 151936, 2048, 6144, 2, 32, 4, 40960, False, head_dim=128, norm_topk_prob=True),
        "gemma3-1b": family("gemma3_text", 262144, 1152, 6912, 26, 4, 1, 32768, head_dim=256, sliding_window=512),
        "phi3-mini-4": family("phi3", 32064, 3072, 8192, 4, 32, 32, 4096, False, sliding_window=2047),
        "smollm3-3b-8": family("smollm3", 128256, 2048, 11008, 8, 16, 4, 65536),
    }


def randomise(model):
    """The usual start has unit norms, zero biases and flat attention, under which many mistakes would not show."""
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if parameter.dim() == 1:
                parameter.normal_(1 if name == "weight" else 0, 0.1)
            else:
                parameter.normal_(0, model.config.hidden_size**-0.5)


def logits_of(model, tokens):
    """After the prefill, and after each later token, decoded with the cache."""
    output = model(tokens[:, :PREFILL], use_cache=True, logits_to_keep=1)
    rows = [output.logits[0, -1]]
    for at in range(PREFILL, tokens.shape[1]):
        output = model(tokens[:, at : at + 1], past_key_values=output.past_key_values, use_cache=True)
        rows.append(output.logits[0, -1])
    return torch.stack(rows).float().cpu()


def make(root, tiny, names):
    for seed, (name, config) in enumerate(configs(tiny).items()):
        if names and name not in names:
            continue
        start = time.perf_counter()
        torch.manual_seed(seed)
        with torch.device(DEVICE):
            model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        randomise(model)
        model.save_pretrained(root / name, max_shard_size="1GB")
        tokens = torch.randint(config.vocab_size, (1, PREFILL + CHECKED_STEPS), device=DEVICE)
        reference = {"tokens": tokens[0].int().cpu(), "bf16": logits_of(model, tokens)}
        reference["f32"] = logits_of(model.float(), tokens)
        save_file(reference, root / name / "reference.safetensors", {"prefill": str(PREFILL)})
        print(f"{name}: {model.num_parameters():,} parameters, {time.perf_counter() - start:.1f} s", file=sys.stderr)


def median_us(work, count, before=lambda: None, rounds=9):
    times = []
    for _ in range(2 + rounds):
        before()
        torch.get_device_module(DEVICE).synchronize()
        start = time.perf_counter()
        for _ in range(count):
            work()
        torch.get_device_module(DEVICE).synchronize()
        times.append((time.perf_counter() - start) / count * 1e6)
    return statistics.median(times[2:])


def graphed(step):
    if DEVICE == "cpu":
        return step
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def library_attention(q, keys, values, visible):
    return F.scaled_dot_product_attention(q, keys, values, visible.view(1, 1, 1, -1), enable_gqa=True)


def generated_attention(q, keys, values, visible):
    """Written as sums, so that the compiler makes the kernels."""
    _, kv_heads, _, size = keys.shape
    scores = (q.view(kv_heads, -1, 1, size).float() * keys[0, :, None]).sum(-1) * size**-0.5
    shares = scores.masked_fill(~visible, -torch.inf).softmax(-1)
    return (shares[..., None] * values[0, :, None]).sum(-2).to(q.dtype)


ATTENTIONS = {"library": library_attention, "generated": generated_attention}


class Decoder:
    """A Llama's greedy step with fused projections, a static cache and all state on the device, as in gpt-fast."""

    def __init__(self, model, prefilled):
        self.model = model
        slots = PREFILL + TIMED_STEPS
        self.slots = torch.arange(slots, device=DEVICE)
        self.cos, self.sin = (table[0] for table in model.model.rotary_emb(model.lm_head.weight, self.slots[None]))
        self.first = prefilled.logits[0].argmax(-1)
        self.token, self.position = self.first.clone(), torch.tensor([PREFILL], device=DEVICE)
        self.layers = []
        for layer, cached in zip(model.model.layers, prefilled.past_key_values.layers):
            attention, mlp = layer.self_attn, layer.mlp
            tensors = [
                layer.input_layernorm.weight,
                torch.cat([attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight]),
                attention.o_proj.weight,
                layer.post_attention_layernorm.weight,
                torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]),
                mlp.down_proj.weight,
                *(F.pad(part, (0, 0, 0, TIMED_STEPS)).contiguous() for part in (cached.keys, cached.values)),
            ]
            self.layers.append([tensor.detach() for tensor in tensors])

    def rewind(self):
        self.token.copy_(self.first)
        self.position.fill_(PREFILL)

    def compile(self, attend, whole):
        """Compiling one layer for all takes a fraction of the time of compiling the whole step."""
        config, trunk = self.model.config, self.model.model
        heads, kv_heads, half = config.num_attention_heads, config.num_key_value_heads, config.head_dim // 2

        def norm(x, scale):
            return F.rms_norm(x, (config.hidden_size,), scale, config.rms_norm_eps)

        def begin():
            return F.embedding(self.token, trunk.embed_tokens.weight)

        def layer(x, attention_scale, qkv, output, mlp_scale, up, down, keys, values):
            def rotate(y):
                return y * self.cos[self.position] + torch.cat([-y[..., half:], y[..., :half]], -1) * self.sin[self.position]

            q, k, v = F.linear(norm(x, attention_scale), qkv).view(1, -1, 1, 2 * half).split([heads, kv_heads, kv_heads], 1)
            keys[:, :, self.position] = rotate(k)
            values[:, :, self.position] = v
            x = x + F.linear(attend(rotate(q), keys, values, self.slots <= self.position).reshape(1, -1), output)
            gate, linear = F.linear(norm(x, mlp_scale), up).chunk(2, -1)
            return x + F.linear(F.silu(gate) * linear, down)

        def end(x):
            logits = F.linear(norm(x, trunk.norm.weight), self.model.lm_head.weight)
            self.token.copy_(logits.argmax(-1))
            self.position.add_(1)
            return logits

        def compiled(function):
            return torch.compile(function, fullgraph=True, dynamic=False)

        run_layer, run_end = (layer, end) if whole else (compiled(layer), compiled(end))

        def step():
            x = begin()
            for tensors in self.layers:
                x = run_layer(x, *tensors)
            return run_end(x)

        return compiled(step) if whole else step


def time_decode(decoder, attend, whole, expected):
    start = time.perf_counter()
    decoder.rewind()
    step = decoder.compile(attend, whole)
    error = ((step().float() - expected).norm() / expected.norm()).item()
    compile_seconds = time.perf_counter() - start
    assert error < 0.1, f"The compiled step differs from transformers' by {error:.0%}."
    return {"us": median_us(graphed(step), TIMED_STEPS, decoder.rewind), "compileSeconds": compile_seconds}


def time_all(root, whole, attentions):
    import torch._inductor.config

    # This also turns products with one row into generated kernels, which beat cuBLAS.
    torch._inductor.config.coordinate_descent_tuning = True
    folder = root / "llama-1b"
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(DEVICE)
    tokens = load_file(folder / "reference.safetensors")["tokens"][None, :PREFILL].long().to(DEVICE)

    def prefill():
        return model(tokens, use_cache=True, logits_to_keep=1)

    prefill_us = median_us(prefill, 1, rounds=21)
    prefilled = prefill()
    decoder = Decoder(model, prefilled)
    expected = model(decoder.first[None], past_key_values=prefilled.past_key_values).logits[0].float()
    decodes = {}
    for name in attentions:
        decodes[name] = time_decode(decoder, ATTENTIONS[name], whole, expected)
        print(f"prefill {prefill_us:.0f} us; decode with {name} attention: {decodes[name]}", file=sys.stderr)
    result = {
        "device": torch.cuda.get_device_name() if DEVICE == "cuda" else DEVICE,
        "torch": torch.__version__,
        "transformers": transformers.__version__,
        "prefillUs": prefill_us,
        "decodeUs": min(decode["us"] for decode in decodes.values()),
        "decodes": decodes,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["make", "time"])
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(configs(True)), help="make just these models")
    parser.add_argument("--tiny", action="store_true", help="make the models small enough for a CPU")
    parser.add_argument("--whole", action="store_true", help="compile the whole step, not one layer for all")
    parser.add_argument("--attention", nargs="+", choices=list(ATTENTIONS), default=list(ATTENTIONS), help="kinds to time")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    with torch.no_grad():
        if arguments.command == "make":
            make(arguments.folder, arguments.tiny, arguments.only)
        else:
            time_all(arguments.folder, arguments.whole, arguments.attention)
