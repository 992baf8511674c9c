package interpret

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/godnn/godnn/internal/compiler/ir"
	"github.com/godnn/godnn/internal/cpu"
	"github.com/godnn/godnn/internal/engine/backend"
	compiled "github.com/godnn/godnn/internal/engine/primitive"
	"github.com/godnn/godnn/internal/lower"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// exceedsFloat64 reports whether a tensor has integers that the reference may have rounded.
func exceedsFloat64(t *tensor.Tensor) bool {
	for i := 0; isWide(t.DType()) && i < t.Len(); i++ {
		if math.Abs(t.At(i)) >= 1<<53 {
			return true
		}
	}
	return false
}

// exactly runs an operation on the portable kernels, which compute on integers of 64 bits.
func exactly(ctx context.Context, o op.Op, p ir.Primitive, in, out []*tensor.Tensor) error {
	engine, err := cpu.New(cpu.Options{MaxISA: "portable"})
	if err != nil {
		return err
	}
	defer func() { _ = engine.Close() }()
	built, err := compiled.New(engine, o, lower.Epilogue{})
	if err != nil {
		return err
	}
	stream, err := engine.NewStream()
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	var regions []backend.Region
	for _, operand := range built.Operands {
		memory := make([]byte, operand.Desc.Size())
		if i := slices.Index(p.Results, operand.Arg); i >= 0 {
			memory = out[i].Bytes()
		}
		if i := slices.Index(p.Args, operand.Arg); i >= 0 {
			copy(memory, in[i].Bytes())
		}
		regions = append(regions, backend.Region{Buffer: backend.HostBuffer(memory)})
	}
	buffers, scratch := built.Bind(regions, backend.Region{Buffer: make(backend.HostBuffer, built.Scratch)})
	return cmp.Or(built.Launch(stream, buffers, scratch), stream.Wait(ctx))
}
