"""Work on the weights of ONNX Runtime GenAI's 4-bit models: widen them, add sinks, and copy them to GGUF."""

import json
from pathlib import Path

import gguf
import numpy as np
import onnx
from onnx import helper, numpy_helper

BLOCK = 32
DATA = "model.onnx.data"


def save(model: onnx.ModelProto, folder: Path) -> None:
    """Replace the folder's model, with its weights in one file beside it."""
    (folder / DATA).unlink()
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location=DATA)


def add_sinks(folder: Path, *, learned: bool) -> None:
    """Give each GroupQueryAttention a seeded head_sink, or else smooth_softmax, whose sinks are zero."""
    model, rng = onnx.load(folder / "model.onnx"), np.random.default_rng(0)
    for i, node in enumerate(node for node in model.graph.node if node.op_type == "GroupQueryAttention"):
        if learned:
            node.input[11] = f"model.layers.{i}.attn.sinks"
            sinks = rng.normal(1, 2, helper.get_node_attr_value(node, "num_heads")).astype(np.float32)
            model.graph.initializer.append(numpy_helper.from_array(sinks, node.input[11]))
        else:
            node.attribute.append(helper.make_attribute("smooth_softmax", 1))
    save(model, folder)


def widen(folder: Path, sizes: dict[int, int]) -> None:
    """Give a model seeded weights of other sizes. The keys are its hidden, feed-forward and vocabulary sizes.

    The builder thus writes the graph of a large model without quantizing a large model's floats.
    """
    model, rng = onnx.load(folder / "model.onnx"), np.random.default_rng(0)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    del model.graph.value_info[:]

    def put(name: str, value: np.ndarray) -> None:
        weights[name].CopyFrom(numpy_helper.from_array(value, name))

    for node in model.graph.node:
        if node.op_type == "MatMulNBits":
            for attribute in node.attribute:
                if attribute.name in ("K", "N"):
                    attribute.i = sizes.get(attribute.i, attribute.i)
            k, n = (helper.get_node_attr_value(node, name) for name in "KN")
            put(node.input[1], np.frombuffer(rng.bytes(n * k // 2), np.uint8).reshape(n, k // BLOCK, BLOCK // 2))
            # As in a model trained in bf16, the scales have either sign and are exact in f16. A nibble deviates by 4.6.
            scales = rng.uniform(0.5, 1.5, (n, k // BLOCK)) * rng.choice([-1, 1], (n, k // BLOCK)) / (4.6 * k**0.5)
            put(node.input[2], scales.astype(np.float16).astype(np.float32))
    for name, tensor in weights.items():
        if name.endswith("layernorm.weight"):
            put(name, rng.uniform(0.8, 1.2, sizes[tensor.dims[0]]).astype(np.float32))
    table = weights["lm_head.MatMul.weight_Q4"].dims
    reshape = next(node for node in model.graph.node if node.name == "/model/embed_tokens/Reshape")
    constant = next(node for node in model.graph.node if node.output[0] == reshape.input[1])
    shape = [table[0], table[1] * table[2]]
    reshape.input[1] = constant.output[0] = f"/model/constants/INT64/{shape}"
    constant.attribute[0].t.CopyFrom(numpy_helper.from_array(np.array(shape)))
    model.graph.output[0].type.tensor_type.shape.dim[2].dim_value = table[0]
    save(model, folder)

    file = folder / "genai_config.json"
    config = json.loads(file.read_text())
    config["model"]["vocab_size"] = table[0]
    config["model"]["decoder"]["hidden_size"] = sizes[config["model"]["decoder"]["hidden_size"]]
    file.write_text(json.dumps(config, indent=4))


def write_gguf(folder: Path, rope_base: float) -> None:
    """Write the same weights as Q4_0, whose scales are f16, in a model.gguf that has no tokenizer."""
    config = json.loads((folder / "genai_config.json").read_text())["model"]
    decoder, graph = config["decoder"], onnx.load(folder / "model.onnx").graph
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    head, heads, kv_heads = (decoder[key] for key in ("head_size", "num_attention_heads", "num_key_value_heads"))
    layers, cuts = decoder["num_hidden_layers"], [heads * head, (heads + kv_heads) * head]
    norm = next(node for node in graph.node if node.op_type == "SimplifiedLayerNormalization")

    writer = gguf.GGUFWriter(folder / "model.gguf", config["type"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["context_length"])
    writer.add_embedding_length(decoder["hidden_size"])
    writer.add_feed_forward_length(len(weights["model.layers.0.mlp.up_proj.MatMul.weight_Q4"]))
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(helper.get_node_attr_value(norm, "epsilon"))
    writer.add_rope_freq_base(rope_base)

    def blocks(name: str) -> np.ndarray:
        # A byte holds neighbours in ONNX, and elements half a block apart in GGUF.
        packed = weights[f"{name}.MatMul.weight_Q4"]
        low, high = packed[..., : BLOCK // 4], packed[..., BLOCK // 4 :]
        nibbles = np.stack([low & 15 | high << 4, low >> 4 | high & 240], -1).reshape(packed.shape)
        scales = weights[f"{name}.MatMul.weight_scales"].astype(np.float16).reshape(len(packed), -1, 1)
        return np.concatenate([scales.view(np.uint8), nibbles], -1).reshape(len(packed), -1)

    def add(name: str, rows: np.ndarray) -> None:
        writer.add_tensor(f"{name}.weight", rows, raw_dtype=gguf.GGMLQuantizationType.Q4_0)

    add("token_embd", blocks("lm_head"))
    writer.add_tensor("output_norm.weight", weights[f"model.layers.{layers}.final_norm_layernorm.weight"])
    for i in range(layers):
        layer = f"model.layers.{i}"
        writer.add_tensor(f"blk.{i}.attn_norm.weight", weights[f"{layer}.input_layernorm.weight"])
        writer.add_tensor(f"blk.{i}.ffn_norm.weight", weights[f"{layer}.post_attention_layernorm.weight"])
        for name, rows in zip("qkv", np.split(blocks(f"{layer}.attn.qkv_proj"), cuts), strict=True):
            if config["type"] == "llama" and name != "v":  # llama.cpp rotates a Llama's neighbours, not its halves.
                rows = rows.reshape(-1, 2, head // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
            add(f"blk.{i}.attn_{name}", rows)
        if config["type"] == "qwen2":
            for name, bias in zip("qkv", np.split(weights[f"{layer}.attn.qkv_proj.Add.bias"], cuts), strict=True):
                writer.add_tensor(f"blk.{i}.attn_{name}.bias", bias)
        add(f"blk.{i}.attn_output", blocks(f"{layer}.attn.o_proj"))
        for name in ("gate", "up", "down"):
            add(f"blk.{i}.ffn_{name}", blocks(f"{layer}.mlp.{name}_proj"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
