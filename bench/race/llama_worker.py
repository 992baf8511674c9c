"""Time llama.cpp's decoding of FOLDER/model.gguf for the race, with flash attention and repacked weights."""

import weakref
from pathlib import Path

from decode_protocol import Run, serve

# isort: split
# Last, since it loads the system's C++ library, which is too old for conda's onnx.
import llama_cpp
from llama_cpp._logger import set_verbose

BATCH = 512  # The tokens that llama.cpp's own programs compute at once.


class Sequence:
    """A model and the cache of one sequence. The C interface leaves Python's sampling and copies out of the time."""

    def __init__(self, file: Path, threads: int, capacity: int) -> None:
        options = llama_cpp.llama_model_default_params()
        options.use_extra_bufts = True
        model = llama_cpp.llama_model_load_from_file(bytes(file), options)
        if not model:
            raise ValueError(f"llama.cpp cannot load {file}")
        weakref.finalize(self, llama_cpp.llama_model_free, model)
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = options.n_batch = capacity
        options.n_ubatch = BATCH
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED
        self.context = llama_cpp.llama_init_from_model(model, options)
        if not self.context:
            raise ValueError(f"llama.cpp cannot make a context of {capacity} tokens")

    def __del__(self) -> None:
        """Free the context, ahead of the model."""
        if getattr(self, "context", None):
            llama_cpp.llama_free(self.context)

    def step(self, start: int, tokens: list[int]) -> object:
        """Cut the cache back to start, run the tokens there, and return the last one's logits."""
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self.context), 0, start, -1)
        ids = (llama_cpp.llama_token * len(tokens))(*tokens)
        status = llama_cpp.llama_decode(self.context, llama_cpp.llama_batch_get_one(ids, len(tokens)))
        if status:
            raise RuntimeError(f"llama_decode returned {status}")
        return llama_cpp.llama_get_logits_ith(self.context, -1)


def prepare(folder: Path, threads: int, context: list[int], tokens: list[int]) -> tuple[str, Run]:
    """Read the context, and return a function that runs the tokens after it."""
    features = llama_cpp.llama_print_system_info().decode()
    isa = next((name for name in ("AMX_INT8", "AVX512_VNNI", "AVX512", "AVX2") if f" {name} = 1" in features), None)
    if not isa:
        raise RuntimeError(f"llama.cpp was not built for this host: {features}")
    sequence = Sequence(folder / "model.gguf", threads, len(context) + len(tokens))
    if context:
        sequence.step(0, context)
    return f"llama-cpp-python {llama_cpp.__version__}, {isa}", lambda: sequence.step(len(context), tokens)


if __name__ == "__main__":
    set_verbose(False)
    llama_cpp.llama_backend_init()
    serve(prepare)
