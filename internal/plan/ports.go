package plan

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/godnn/godnn/internal/backend"
	"github.com/godnn/godnn/internal/bridge"
	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/primitive"
	"github.com/godnn/godnn/tensor"
)

func (p *Plan) port(i int) tensor.Desc {
	if i < len(p.Inputs) {
		return p.Inputs[i]
	}
	return p.Outputs[i-len(p.Inputs)]
}

// portName names an input, or an output by its number after the inputs.
func (p *Plan) portName(i int) string {
	if i < len(p.Inputs) {
		return fmt.Sprintf("input %q", p.program.graph.Inputs[i].Name)
	}
	return fmt.Sprintf("output %q", p.program.graph.Outputs[i-len(p.Inputs)].Name)
}

func address(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }

func isAligned(data []byte, t tensor.DType) bool { return address(data)%uintptr(t.Bytes(1)) == 0 }

// overlap reports whether two inputs or outputs share any byte.
func (r *run) overlap(i, j int) bool {
	a, b := r.ports[i], r.ports[j]
	hostA, aOnHost := a.Buffer.(backend.HostBuffer)
	hostB, bOnHost := b.Buffer.(backend.HostBuffer)
	if aOnHost != bOnHost || !aOnHost && a.Buffer != b.Buffer {
		return false
	}
	distance := int(address(hostB)-address(hostA)) + b.Offset - a.Offset
	return distance < r.port(i).Size() && -distance < r.port(j).Size()
}

// needsStaging reports whether the kernels must work on a copy of an input or an output: because they cannot use its
// memory, or because it is an output that would overwrite an input, as a state that is updated in place does.
func (r *run) needsStaging(i int) bool {
	host, needs := r.ports[i].Buffer.(backend.HostBuffer)
	needs = needs && (!r.program.onHost || !isAligned(host[r.ports[i].Offset:], r.port(i).DType()))
	for input := 0; input < len(r.In) && i >= len(r.In) && !needs; input++ {
		needs = r.overlap(input, i)
	}
	return needs && r.port(i).Size() > 0
}

// findPort checks the memory of an input or an output, and returns where it lies.
func (r *run) findPort(i int) (backend.Region, error) {
	memories, at := r.In, i
	if i >= len(r.In) {
		memories, at = r.Out, i-len(r.In)
	}
	region, err := bridge.Region(memories[at])
	if err != nil {
		return region, err
	}
	if given := memories[at].Desc(); !given.Equal(r.port(i)) {
		return region, errs.Invalid("the memory is %v, but the plan is for %v", given, r.port(i))
	}
	device, _ := r.program.engine.(backend.Device)
	if _, onHost := region.Buffer.(backend.HostBuffer); !onHost && (device == nil || !device.Reaches(region.Buffer)) {
		return region, errs.Invalid("the memory belongs to another engine")
	}
	return region, nil
}

func (r *run) findPorts() (err error) {
	if len(r.In) != len(r.Inputs) || len(r.Out) != len(r.Outputs) {
		return errs.Invalid("the graph has %d inputs and %d outputs, but %d and %d were given",
			len(r.Inputs), len(r.Outputs), len(r.In), len(r.Out))
	}
	count, bytes := len(r.Inputs)+len(r.Outputs), 0
	r.ports, r.reachable = slices.Grow(r.ports[:0], count)[:count], slices.Grow(r.reachable[:0], count)[:count]
	for i := range count {
		if r.ports[i], err = r.findPort(i); err != nil {
			return fmt.Errorf("%s: %w", r.portName(i), err)
		}
		if r.staged = append(r.staged[:i], r.needsStaging(i)); r.staged[i] {
			bytes += primitive.Align(r.port(i).Size())
		}
	}
	if err := r.program.reserve(&r.staging, bytes); err != nil {
		return err
	}
	next := backend.Region{Buffer: r.staging}
	for i := range count {
		if r.reachable[i] = r.ports[i]; r.staged[i] {
			r.reachable[i], next = next, next.At(primitive.Align(r.port(i).Size()))
		}
	}
	return nil
}

// transfer copies the staged ones of some inputs and outputs.
func (r *run) transfer(first, end int, dst, src []backend.Region) error {
	for i := first; i < end; i++ {
		if r.staged[i] {
			if err := r.Stream.Copy(dst[i], src[i], r.port(i).Size()); err != nil {
				return fmt.Errorf("%s: %w", r.portName(i), err)
			}
		}
	}
	return nil
}
