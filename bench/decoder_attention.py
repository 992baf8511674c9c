"""Write a Llama whose cache belongs to ONNX's own operators: Attention's past and present, or TensorScatter."""

from pathlib import Path

import onnx
import torch
from onnx import helper


class Llama(torch.nn.Module):
    """A Llama of transformers, computed with RotaryEmbedding and Attention."""

    def __init__(self, source: torch.nn.Module) -> None:
        super().__init__()
        self.source = source
        angles = torch.outer(torch.arange(source.config.max_position_embeddings), source.model.rotary_emb.inv_freq)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, ids: torch.Tensor, positions: torch.Tensor, past: list[torch.Tensor]) -> list[torch.Tensor]:
        """Return the logits, then each layer's keys and values."""
        x = self.source.model.embed_tokens(ids)
        presents = []
        for layer, keys, values in zip(self.source.model.layers, past[::2], past[1::2], strict=True):
            block, normed = layer.self_attn, layer.input_layernorm(x)
            q, k, v = (
                project(normed).unflatten(2, (-1, block.head_dim)).transpose(1, 2)
                for project in (block.q_proj, block.k_proj, block.v_proj)
            )
            q, k = (torch.onnx.ops.rotary_embedding(heads, self.cos, self.sin, positions) for heads in (q, k))
            y, keys, values, _ = torch.onnx.ops.attention(q, k, v, None, keys, values, is_causal=True)
            presents += [keys, values]
            x = x + block.o_proj(y.transpose(1, 2).flatten(2))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return [self.source.lm_head(self.source.model.norm(x)), *presents]


def export(source: torch.nn.Module, path: Path) -> None:
    """Export through torch.export at opset 23."""
    config = source.config
    caches = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]
    past = [torch.zeros(2, config.num_key_value_heads, 5, config.head_dim) for _ in caches]
    new, old = {0: "batch_size", 1: "sequence_length"}, {0: "batch_size", 2: "past_sequence_length"}
    torch.onnx.export(
        Llama(source).eval(),
        (torch.ones(2, 3, dtype=torch.int64), torch.arange(5, 8).repeat(2, 1), past),
        path,
        input_names=["input_ids", "position_ids", *(f"past_key_values.{name}" for name in caches)],
        output_names=["logits", *(f"present.{name}" for name in caches)],
        dynamic_shapes=(new, new, [old] * len(past)),
        opset_version=23,
        dynamo=True,
        external_data=False,
        verbose=False,
    )


def scatter_cache(path: Path) -> None:
    """Rewrite an export to keep its cache in buffers of a fixed capacity, as opset 24 describes."""
    model = onnx.load(path)
    graph, nodes = model.graph, []
    for node in graph.node:
        if node.op_type == "Attention":
            q, k, v, _, past_k, past_v = node.input
            y, keys, values = node.output[:3]
            nodes += [
                helper.make_node("TensorScatter", [past_k, k, "write_indices"], [keys], axis=2),
                helper.make_node("TensorScatter", [past_v, v, "write_indices"], [values], axis=2),
                helper.make_node("Attention", [q, keys, values, "", "", "", "nonpad_kv_seqlen"], [y], is_causal=1),
            ]
        else:
            nodes.append(node)
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    for port in [*graph.input[2:], *graph.output[1:]]:
        port.type.tensor_type.shape.dim[2].dim_param = "max_sequence_length"
    for name in ("write_indices", "nonpad_kv_seqlen"):
        graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["batch_size"]))
    next(opset for opset in model.opset_import if not opset.domain).version = 24
    onnx.checker.check_model(model)
    onnx.save(model, path)
