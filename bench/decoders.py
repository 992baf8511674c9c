"""Write language models in the forms that people have, each by its usual tool, with results to check against.

    python bench/decoders.py --optimum OTHER_ENV/bin/python DIR smollm2-135m-int4 gpt2 tiny-t5

Each NAME goes to DIR/NAME, unless that exists. With no names, every model is written. Models named tiny-* and qwen2.5-*
have seeded weights. Optimum needs transformers 4 and GenAI's builder needs 5, hence the second environment.

reference.json holds cases: a prompt of token ids, the encoder's input if there is one, and the greedy tokens that
follow, which go on past any end of text. Those of f32 models are PyTorch's, and ONNX Runtime must agree. Those of 4-bit
models are ONNX Runtime's. margins has each token's lead over the next best. Tiny models, whose tokens repeat, also have
the logits after every token but the last, the prompt's included.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import wave
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import decoder_attention
import decoder_weights
import numpy as np
import tokenizers
import torch
import transformers
from huggingface_hub import snapshot_download
from race.ort_decoder import Decoder

Case = dict[str, Any]

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
THREADS = 1
TOLERANCE = 1e-3  # Relative L2 error of an f32 export's logits against PyTorch's.
NEW_TOKENS = 24
TINY_VOCABULARY = 128
TEXTS = ["The capital of France is", "Once upon a time, in a small village by the sea, there lived", "Ice"]
TASKS = [
    "translate English to German: The house is wonderful, and the garden behind it is full of flowers.",
    "translate English to French: How old are you?",
    "summarize: The storm closed every road into the town on Monday, and the schools will stay shut until Friday.",
]
SPEECH = ["The quick brown fox jumps over the lazy dog.", "Please call me tomorrow morning, after nine."]


def download(repository: str) -> Path:
    """Return a folder with a trained model."""
    files = ["model.safetensors", "*.json", "merges.txt", "spiece.model"]
    return Path(snapshot_download(repository, allow_patterns=files, ignore_patterns=["*/*"]))


def model_class(config: transformers.PretrainedConfig) -> Any:  # noqa: ANN401
    """Return the class that generates with a model."""
    classes = {"t5": transformers.AutoModelForSeq2SeqLM, "whisper": transformers.AutoModelForSpeechSeq2Seq}
    return classes.get(config.model_type, transformers.AutoModelForCausalLM)


def load(source: Path) -> torch.nn.Module:
    """Load a model in f32."""
    return model_class(transformers.AutoConfig.from_pretrained(source)).from_pretrained(source, dtype=torch.float32)


def seeded(scratch: Path, kind: str, **settings: object) -> Path:
    """Save a seeded model, with a tokenizer for the tools that insist on one, and return its folder."""
    special = {"vocab_size": TINY_VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, **special | settings)
    torch.manual_seed(0)
    model = model_class(config).from_config(config)
    with torch.no_grad():  # The usual start has no biases, and weights so small that the context hardly matters.
        for name, weight in model.named_parameters():
            if weight.dim() == 1:
                weight.add_(torch.randn_like(weight), alpha=0.1)
            elif "relative_attention_bias" in name:
                weight.normal_()
            else:
                weight.normal_(std=1.5 * weight[0].numel() ** -0.5)
    model.save_pretrained(scratch)
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(TINY_VOCABULARY)}, unk_token="w0")
    if kind in ("llama", "qwen2"):
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(scratch)
    return scratch


def tiny_llama(scratch: Path, kind: str = "llama", **settings: object) -> Path:
    """Save a seeded model of Llama's family."""
    shape = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "max_position_embeddings": 256}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "tie_word_embeddings": True}
    return seeded(scratch, kind, **shape | heads | settings)


def tiny_gpt2(scratch: Path) -> Path:
    """Save a seeded GPT-2."""
    return seeded(scratch, "gpt2", n_embd=32, n_layer=2, n_head=2, n_positions=256)


def tiny_t5(scratch: Path) -> Path:
    """Save a seeded T5, whose position bias reaches its last bucket within a case."""
    buckets = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 20}
    return seeded(
        scratch, "t5", d_model=32, d_kv=16, d_ff=48, num_layers=2, num_heads=2, decoder_start_token_id=0, **buckets
    )


def tiny_whisper(scratch: Path) -> Path:
    """Save a seeded Whisper."""
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 48}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    lengths = {"num_mel_bins": 8, "max_source_positions": 1500, "max_target_positions": 256}
    return seeded(
        scratch, "whisper", d_model=32, decoder_start_token_id=1, begin_suppress_tokens=None, **halves | lengths
    )


def speak(text: str) -> np.ndarray:
    """Return espeak-ng's reading of a text, at 16 kHz."""
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", file.name, text], check=True)
        with wave.open(file.name) as sound:
            samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 32768
            return np.interp(np.arange(0, len(samples), sound.getframerate() / 16000), np.arange(len(samples)), samples)


def prompts(source: Path, folder: Path) -> list[Case]:
    """Return the inputs of a model's cases, and write the features that they name."""
    config, rng = transformers.AutoConfig.from_pretrained(source), np.random.default_rng(0)
    tiny = config.vocab_size == TINY_VOCABULARY
    if tiny:
        ids = [rng.integers(3, TINY_VOCABULARY, length).tolist() for length in (5, 19, 1)]
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        ids = tokenizer(TASKS if config.model_type == "t5" else TEXTS).input_ids
    if config.model_type == "t5":
        start = [config.decoder_start_token_id]
        return [{"encoder_input_ids": text, "prompt": start + text[:0:-1] if tiny else start} for text in ids]
    if config.model_type != "whisper":
        return [{"prompt": text} for text in ids]
    if tiny:
        sounds = rng.normal(size=(1, config.num_mel_bins, 2 * config.max_source_positions))
        start = ids[0]
    else:
        extract = transformers.AutoFeatureExtractor.from_pretrained(source)
        sounds = extract([speak(text) for text in SPEECH], sampling_rate=16000).input_features
        start = tokenizer.convert_tokens_to_ids(
            ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
        )
    for i, sound in enumerate(sounds):
        np.save(folder / f"features_{i}.npy", np.asarray(sound, np.float32)[None])
    return [{"input_features": f"features_{i}.npy", "prompt": start} for i in range(len(sounds))]


@torch.no_grad()
def pytorch_logits(model: torch.nn.Module, tokens: list[int], source: np.ndarray | None) -> np.ndarray:
    """Return the logits at every position, computed without a cache."""
    ids = torch.tensor([tokens])
    return (model(ids) if source is None else model(torch.from_numpy(source), decoder_input_ids=ids)).logits[0].numpy()


def write_reference(source: Path, folder: Path, *, exact: bool, **more: object) -> None:
    """Write reference.json. An exact model fails unless each of its tokens is the one that PyTorch would choose."""
    model = load(source) if exact else None
    cases = prompts(source, folder)
    for case in cases:
        prompt, encoded = case["prompt"], None
        decoder = Decoder(folder, THREADS, len(prompt) + NEW_TOKENS)
        if decoder.encoder:
            features = case.get("input_features")
            encoded = np.load(folder / features) if features else np.array([case["encoder_input_ids"]])
            decoder.encode(encoded)
        tokens, logits = decoder.greedy(prompt, NEW_TOKENS)
        if model:
            want = pytorch_logits(model, prompt + tokens[:-1], encoded)
            error = np.linalg.norm(logits - want) / np.linalg.norm(want)
            if not error <= TOLERANCE or tokens != want[-NEW_TOKENS:].argmax(1).tolist():
                raise SystemExit(f"logits differ from PyTorch's by {error:.1e}: tokens {tokens}, want {want.argmax(1)}")
            logits = want
        case |= {"tokens": tokens, "margins": np.diff(np.sort(logits[-NEW_TOKENS:])[:, -2:])[:, 0].tolist()}
        if logits.shape[1] == TINY_VOCABULARY:
            case["logits"] = logits.astype(float).round(6).tolist()
        else:
            case["text"] = transformers.AutoTokenizer.from_pretrained(source).decode(tokens)
    reference = {"by": "pytorch" if exact else "onnxruntime", "cases": cases} | more
    (folder / "reference.json").write_text(json.dumps(reference))


def perplexity(source: Path, folder: Path) -> Case:
    """Return the start of a licence as token ids, and ONNX Runtime's perplexity on all but the first of them."""
    text = " ".join(Path("/usr/share/common-licenses/Apache-2.0").read_text().split())
    ids = transformers.AutoTokenizer.from_pretrained(source)(text).input_ids[:1024]
    logits = Decoder(folder, THREADS, len(ids)).step(ids).numpy()[0]
    loss = torch.nn.functional.cross_entropy(torch.from_numpy(logits[:-1]), torch.tensor(ids[1:]))
    return {"tokens": ids, "onnxruntime": loss.exp().item()}


def run(python: str, *arguments: str | Path) -> None:
    """Run a tool, and show its output only if it fails."""
    # A wheel that loads the system's older C++ library first would break conda's onnx.
    env = os.environ | {"LD_LIBRARY_PATH": f"{sys.base_prefix}/lib", "OMP_NUM_THREADS": str(THREADS)}
    done = subprocess.run([python, *arguments], env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)


def build_genai(source: Path, folder: Path, *options: str) -> None:
    """Quantize with ONNX Runtime GenAI's builder, whose defaults are blocks of 32 and accuracy_level=4."""
    with tempfile.TemporaryDirectory() as cache:
        arguments: list[str | Path] = ["-i", source, "-o", folder, "-c", cache, "-p", "int4", "-e", "cpu"]
        run(
            sys.executable,
            "-m",
            "onnxruntime_genai.models.builder",
            *arguments,
            "--extra_options",
            "hf_token=false",
            *options,
        )


def smollm2_int4(_: Path, folder: Path) -> None:
    """Write the trained 4-bit model."""
    source = download(SMOLLM2)
    build_genai(source, folder)
    decoder_weights.write_gguf(folder, transformers.AutoConfig.from_pretrained(source).rope_parameters["rope_theta"])
    write_reference(source, folder, exact=False, perplexity=perplexity(source, folder))


def qwen(scratch: Path, folder: Path, *, layers: int, heads: int, head: int, feed_forward: int) -> None:
    """Write a seeded 4-bit model of one of Qwen2.5's shapes."""
    shape = {"num_hidden_layers": layers, "num_attention_heads": heads, "head_dim": head}
    vocabulary = 160  # No other width may equal it, or the builder takes that projection for the logits'.
    source = tiny_llama(scratch, "qwen2", vocab_size=vocabulary, max_position_embeddings=32768, rope_theta=1e6, **shape)
    build_genai(source, folder)
    decoder_weights.widen(folder, {64: heads * head, 96: feed_forward, vocabulary: 151936})
    for file in folder.glob("tokenizer*"):
        file.unlink()
    decoder_weights.write_gguf(folder, 1e6)


def tiny_genai(scratch: Path, folder: Path, *options: str, window: bool = False, sinks: bool | None = None) -> None:
    """Write a tiny 4-bit model: a Llama, or a Qwen2 whose first layer sees a window of 8 tokens."""
    layers = ["sliding_attention", "full_attention"]
    windowed = {"use_sliding_window": True, "sliding_window": 8, "layer_types": layers}
    source = tiny_llama(scratch, "qwen2", **windowed) if window else tiny_llama(scratch)
    build_genai(source, folder, *options)
    if sinks is not None:
        decoder_weights.add_sinks(folder, learned=sinks)
    write_reference(source, folder, exact=False)


def tiny_attention(scratch: Path, folder: Path, *, scatter: bool) -> None:
    """Write a tiny Llama with ONNX's Attention."""
    source = tiny_llama(scratch)
    decoder_attention.export(load(source), folder / "model.onnx")
    if scatter:
        decoder_attention.scatter_cache(folder / "model.onnx")
    write_reference(source, folder, exact=True)


def optimum(python: str, model: str | Callable[[Path], Path], task: str, scratch: Path, folder: Path) -> None:
    """Export a trained or seeded model with Optimum, and keep the merged decoder alone where there is one."""
    source = download(model) if isinstance(model, str) else model(scratch)
    run(python, "-m", "optimum.exporters.onnx", "-m", source, "--task", f"{task}-with-past", "--dtype", "fp32", folder)
    if (folder / "decoder_model_merged.onnx").exists() and isinstance(model, str):
        for name in ("decoder_model.onnx", "decoder_with_past_model.onnx"):
            (folder / name).unlink()
    write_reference(source, folder, exact=True)


def recipes(python: str) -> dict[str, Callable[[Path, Path], None]]:
    """Return for each name a function that, given a scratch folder, writes the model to another."""
    text, translation, speech = "text-generation", "text2text-generation", "automatic-speech-recognition"
    return {
        "tiny-genai": tiny_genai,
        "tiny-genai-window": lambda scratch, out: tiny_genai(scratch, out, "windowed_kv_cache=false", window=True),
        "tiny-genai-window-cache": partial(tiny_genai, window=True),
        "tiny-genai-sink": partial(tiny_genai, sinks=True),
        "tiny-genai-smooth": partial(tiny_genai, sinks=False),
        "tiny-attention": partial(tiny_attention, scatter=False),
        "tiny-scatter": partial(tiny_attention, scatter=True),
        "tiny-llama": partial(optimum, python, tiny_llama, text),
        "tiny-gpt2": partial(optimum, python, tiny_gpt2, text),
        "tiny-t5": partial(optimum, python, tiny_t5, translation),
        "tiny-whisper": partial(optimum, python, tiny_whisper, speech),
        "smollm2-135m-int4": smollm2_int4,
        "smollm2-135m-f32": partial(optimum, python, SMOLLM2, text),
        "gpt2": partial(optimum, python, "openai-community/gpt2", text),
        "t5-small": partial(optimum, python, "google-t5/t5-small", translation),
        "whisper-tiny": partial(optimum, python, "openai/whisper-tiny", speech),
        "qwen2.5-0.5b-int4": partial(qwen, layers=24, heads=14, head=64, feed_forward=4864),
        "qwen2.5-1.5b-int4": partial(qwen, layers=28, heads=12, head=128, feed_forward=8960),
    }


def main() -> None:
    """Run the command line."""
    known = list(recipes(""))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dir", type=Path)
    parser.add_argument("models", nargs="*", default=known, help=", ".join(known))
    parser.add_argument("--optimum", default=f"{sys.prefix}/optimum/bin/python", help="a Python that has optimum-onnx")
    args = parser.parse_args()
    for name in args.models:
        if name not in known:
            parser.error(f"unknown model {name!r}: choose from {', '.join(known)}")

    torch.set_num_threads(THREADS)
    args.dir.mkdir(parents=True, exist_ok=True)
    for name in args.models:
        if (args.dir / name).exists():
            continue
        with tempfile.TemporaryDirectory(prefix=".", dir=args.dir) as scratch:
            folder = Path(scratch, name)
            folder.mkdir()
            recipes(args.optimum)[name](Path(scratch, "source"), folder)
            folder.rename(args.dir / name)
        print(f"wrote {args.dir / name}", flush=True)


if __name__ == "__main__":
    main()
