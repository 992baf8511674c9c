package gemm

import (
	"slices"

	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/cpu/tile"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
	"github.com/godnn/godnn/tensor"
)

// blocksOfA returns the views of the integers of A and of their scales, if the loop has BlockSums and the run is a block.
func (p *problem) blocksOfA() (integers, scales kernel.View, ok bool) {
	if !p.BlockSums {
		return integers, scales, false
	}
	factors := p.a.Args()
	integers, scales = p.Views[expr.Inputs(factors[0])[0]], p.Views[factors[1].Index()]
	return integers, scales, integers.Strides[p.run] == 1 && !scales.Moves(p.run)
}

// blockDotJob packs A for the microkernel, and multiplies. A few rows are packed by the caller's thread alone.
func (p *problem) blockDotJob(micro tile.BlockDot) (*sched.Job, error) {
	const nanosPerElement = 0.15
	integers, scales, _ := p.blocksOfA()
	// Both are dense, so the packed blocks can be numbered as the scales are.
	size, blocks := p.size(p.run), int(p.elements(scales))
	packed := kernel.View{Type: p.TypeOfA, Offset: tile.BlockHeader, Strides: slices.Clone(scales.Strides)}
	for axis := range packed.Strides {
		packed.Strides[axis] *= size + tile.BlockExtra
	}
	job := &sched.Job{}
	packed.Strides[p.run], packed.Buffer = 1, job.NewTemporary(p.Views, blocks*(size+tile.BlockExtra))
	weights, zero := p.Views[p.quantized.Value.Index()].Type, p.takeSharedZero()
	tasks := p.Tasks(blocks, nanosPerElement*float64(blocks*size))
	job.Phases = []sched.Phase{{Tasks: tasks, Run: func(w *sched.Worker, task int) {
		first, end := sched.Split(blocks, tasks, task)
		micro.Pack(sched.Slice[byte](w.Buffers[packed.Buffer], first*(size+tile.BlockExtra), (end-first)*(size+tile.BlockExtra)),
			sched.Slice[byte](w.Buffers[integers.Buffer], integers.Offset+first*size, (end-first)*size),
			sched.Slice[float32](w.Buffers[scales.Buffer], 4*(scales.Offset+first), end-first), weights, zero(w))
	}}}
	p.a, p.b = p.Load(packed), p.quantized.Value
	return job, p.appendProduct(job, nil)
}

// takeSharedZero takes a zero point out of B if it is one byte for all weights. It returns what reads that, or gives 0.
func (p *problem) takeSharedZero() func(*sched.Worker) int32 {
	if z := p.quantized.Zero; z.Op() == expr.OpConvert && z.Args()[0].Op() == expr.OpInput {
		v := p.Views[z.Args()[0].Index()]
		if p.elements(v) == 1 && (v.Type == tensor.U8 || v.Type == tensor.S8) {
			p.quantized.Zero = z.Const(0)
			return func(w *sched.Worker) int32 {
				zero := sched.Slice[byte](w.Buffers[v.Buffer], v.Offset, 1)[0]
				if v.Type.IsSigned() {
					return int32(int8(zero))
				}
				return int32(zero)
			}
		}
	}
	return func(*sched.Worker) int32 { return 0 }
}
