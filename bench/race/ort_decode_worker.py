"""Time ONNX Runtime's decoding for the race. An encoder runs once, untimed, on 32 tokens or on silence."""

from pathlib import Path

import numpy as np
import onnxruntime
from decode_protocol import Run, serve
from ort_decoder import Decoder


def prepare(folder: Path, threads: int, context: list[int], tokens: list[int]) -> tuple[str, Run]:
    """Read the context, and return a function that runs the tokens after it."""
    decoder = Decoder(folder, threads, len(context) + len(tokens))
    if decoder.encoder:
        source = decoder.encoder.get_inputs()[0]
        if source.name == "input_ids":
            decoder.encode(np.arange(3, 35)[None])
        else:
            decoder.encode(np.zeros((1, *source.shape[1:]), np.float32))
    if context:
        decoder.step(context)
    impl = f"onnxruntime {onnxruntime.__version__}, {'shared' if decoder.shared else 'copied'} cache"
    return impl, lambda: decoder.step(tokens, advance=False)


if __name__ == "__main__":
    serve(prepare)
