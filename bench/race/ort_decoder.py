"""Step through a language model with ONNX Runtime, keeping its cache as cheaply as the model's form allows."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import OrtValue


def open_session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    """Open a model on the CPU."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Decoder:
    """One sequence of at most capacity tokens, in a model that bench/decoders.py wrote."""

    def __init__(self, folder: Path, threads: int, capacity: int) -> None:
        merged, encoder, genai = (
            folder / name for name in ("decoder_model_merged.onnx", "encoder_model.onnx", "genai_config.json")
        )
        self.session = open_session(merged if merged.exists() else folder / "model.onnx", threads)
        self.encoder = open_session(encoder, threads) if encoder.exists() else None
        self.inputs = {port.name: port.shape for port in self.session.get_inputs()}
        self.shared = genai.exists() or "write_indices" in self.inputs
        self.length = 0
        self.encoded: dict[str, np.ndarray] = {}
        self.past: dict[str, OrtValue] = {}
        for name, shape in self.inputs.items():
            if name.startswith("past_key_values."):
                head = json.loads(genai.read_text())["model"]["decoder"]["head_size"] if genai.exists() else shape[3]
                zeros = np.zeros((1, shape[1], capacity if self.shared else 0, head), np.float32)
                self.past[name] = OrtValue.ortvalue_from_numpy(zeros)
        self.binding = self.session.io_binding()
        self.bind_cache()

    def bind_cache(self) -> None:
        """Bind the past, and a shared buffer as the present too."""
        self.binding.bind_output("logits")
        for name, value in self.past.items():
            self.binding.bind_ortvalue_input(name, value)
            if self.shared:
                self.binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)

    def encode(self, source: np.ndarray) -> None:
        """Run the encoder on a batch of one: token ids, or a sound's features."""
        assert self.encoder
        mask = np.ones(source.shape[:2], np.int64)
        feed = {port.name: mask if port.name == "attention_mask" else source for port in self.encoder.get_inputs()}
        self.encoded = {"encoder_hidden_states": self.encoder.run(None, feed)[0], "encoder_attention_mask": mask}

    def step(self, tokens: list[int], *, advance: bool = True) -> OrtValue:
        """Return the logits of tokens that follow the context, which they join if advance is set."""
        total = self.length + len(tokens)
        feed = self.encoded | {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(self.length, total)[None],
            "cache_position": np.arange(self.length, total),
            "use_cache_branch": np.array([self.length > 0]),
            "write_indices": np.array([self.length]),
            "nonpad_kv_seqlen": np.array([total]),
        }
        for name in feed.keys() & self.inputs.keys():
            self.binding.bind_cpu_input(name, feed[name])
        # A merged decoder computes the cross-attention cache in its first step, and gives placeholders later.
        fresh = [] if self.shared else [name for name in self.past if self.length == 0 or ".encoder." not in name]
        self.binding.bind_output("logits")
        for name in fresh:
            self.binding.bind_output(name.replace("past_key_values", "present"))
        self.session.run_with_iobinding(self.binding)
        logits, *presents = self.binding.get_outputs()
        # These outputs point into the binding, so a new one takes its place when they become the past.
        if advance:
            self.length = total
            if fresh:
                self.past |= zip(fresh, presents, strict=True)
                self.binding = self.session.io_binding()
                self.bind_cache()
        return logits

    def greedy(self, prompt: list[int], count: int) -> tuple[list[int], np.ndarray]:
        """Return the likeliest count tokens, chosen one at a time, and the logits after all earlier tokens."""
        tokens: list[int] = []
        logits: list[np.ndarray] = []
        for _ in range(count):
            logits.extend(self.step(tokens[-1:] or prompt).numpy()[0].copy())
            tokens.append(int(logits[-1].argmax()))
        return tokens, np.stack(logits)
