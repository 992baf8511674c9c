package onnxtest

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/godnn/godnn/internal/onnx/pb"
	"github.com/godnn/godnn/tensor"
)

// parts has, for some messages of onnx.proto, the fields that hold messages or integers.
var parts = map[string]map[protowire.Number]string{
	"model":       {7: "graph", 8: "opset"},
	"opset":       {2: "integer"},
	"graph":       {1: "node", 5: "tensor", 11: "value"},
	"node":        {5: "attribute"},
	"attribute":   {3: "integer", 5: "tensor", 6: "graph", 8: "integer"},
	"tensor":      {9: "elements"},
	"value":       {2: "type"},
	"type":        {1: "tensor type"},
	"tensor type": {1: "integer", 2: "shape"},
	"shape":       {1: "dim"},
	"dim":         {1: "integer"},
}

// CountIntegers returns the number of integers that [ReplaceInteger] can change.
func CountIntegers(model []byte) (count int) {
	mapIntegers(model, "model", func(old uint64) uint64 { count++; return old })
	return count
}

// ReplaceInteger returns a model with one opset, attribute, declared type or dim, or element of a short s64 constant
// changed. The index wraps around.
func ReplaceInteger(model []byte, index int, with int64) []byte {
	index %= max(CountIntegers(model), 1)
	return mapIntegers(model, "model", func(old uint64) uint64 {
		if index--; index == -1 {
			return uint64(with)
		}
		return old
	})
}

func mapIntegers(message []byte, kind string, change func(uint64) uint64) []byte {
	return mapFields(message, func(number protowire.Number, wire protowire.Type, value []byte) []byte {
		switch part := parts[kind][number]; {
		case part == "integer" && wire == protowire.VarintType:
			old, _ := protowire.ConsumeVarint(value)
			return protowire.AppendVarint(nil, change(old))
		case part == "elements" && wire == protowire.BytesType && isShortList(message):
			value = slices.Clone(value)
			for i := 0; i+8 <= len(value); i += 8 {
				binary.LittleEndian.PutUint64(value[i:], change(binary.LittleEndian.Uint64(value[i:])))
			}
		case parts[part] != nil && wire == protowire.BytesType:
			return mapIntegers(value, part, change)
		}
		return value
	})
}

func isShortList(proto []byte) bool {
	_, t, err := pb.DecodeTensor(proto)
	return err == nil && t.DType() == tensor.S64 && t.Len() <= 2*tensor.MaxRank
}

// AddInitializer returns a model with one more constant in its graph.
func AddInitializer(model []byte, name string, t *tensor.Tensor) []byte {
	return mapFields(model, func(number protowire.Number, _ protowire.Type, value []byte) []byte {
		if parts["model"][number] == "graph" {
			return Message(slices.Clip(value)).Bytes(5, TensorProto(name, t))
		}
		return value
	})
}

// mapFields replaces the value of each field, which comes without its length. A malformed rest stays as it is.
func mapFields(message []byte, change func(protowire.Number, protowire.Type, []byte) []byte) []byte {
	var out Message
	for {
		number, wire, size := protowire.ConsumeField(message)
		if size < 0 {
			return append(out, message...)
		}
		_, _, tagSize := protowire.ConsumeTag(message)
		if value := message[tagSize:size]; wire == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
			out = out.Bytes(number, change(number, wire, value))
		} else {
			out = append(protowire.AppendTag(out, number, wire), change(number, wire, value)...)
		}
		message = message[size:]
	}
}
