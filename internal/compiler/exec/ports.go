package exec

import (
	"fmt"
	"slices"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/engine/backend"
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

func isAligned(data []byte, t tensor.DType) bool {
	return backend.AddressOf(data).Offset%uintptr(t.Bytes(1)) == 0
}

// needsStaging reports whether the kernels must work on a copy of an input or an output: because they cannot use its
// memory, or because it is an output that would overwrite an input that is still needed.
func (r *run) needsStaging(i int, apart bool) bool {
	host, needs := r.ports[i].Buffer.(backend.HostBuffer)
	needs = needs && (!r.program.onHost || !isAligned(host[r.ports[i].Offset:], r.port(i).DType()))
	for input := 0; input < len(r.In) && i >= len(r.In) && !needs && !apart; input++ {
		needs = r.placed[input].Overlaps(&r.placed[i])
	}
	return needs && r.portSizes[i] > 0
}

// findPort checks the memory of an input or an output, and returns where it lies.
func (r *run) findPort(i int) (backend.Region, error) {
	memories, at := r.In, i
	if i >= len(r.In) {
		memories, at = r.Out, i-len(r.In)
	}
	if err := memories[at].Usable(); err != nil {
		return backend.Region{}, err
	}
	region := memories[at].Region()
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
	r.ports, r.placed, r.staged, r.stagedSizes = r.ports[:0], r.placed[:0], r.staged[:0], r.stagedSizes[:0]
	for i, size := range r.portSizes {
		region, err := r.findPort(i)
		if err != nil {
			return fmt.Errorf("%s: %w", r.portName(i), err)
		}
		r.ports = append(r.ports, region)
		r.placed = append(r.placed, backend.Placed{Address: region.Address(), Footprint: backend.Solid(size)})
	}
	for _, pair := range r.inPlace {
		if r.placed[pair.input].Address == r.placed[pair.output].Address {
			r.placed[pair.input].Footprint = backend.Footprint{} // the output stands for both
		}
	}
	apart := backend.Apart(r.placed, func(i int) bool { return i >= len(r.In) })
	for i, size := range r.portSizes {
		for earlier := len(r.In); earlier < i && !apart; earlier++ {
			if r.placed[earlier].Overlaps(&r.placed[i]) {
				return errs.Invalid("%s overlaps %s", r.portName(i), r.portName(earlier))
			}
		}
		r.staged = append(r.staged, r.needsStaging(i, apart))
		if !r.staged[i] {
			size = 0
		}
		r.stagedSizes = append(r.stagedSizes, size)
	}
	r.kernelPorts, err = r.staging.Carve(r.kernelPorts[:0], r.program.engine, r.stagedSizes, r.program.growthLimit())
	if err != nil {
		if i := len(r.kernelPorts); !r.program.engine.Info().Holds(r.stagedSizes[i]) {
			return fmt.Errorf("%s: %w", r.portName(i), err)
		}
		return fmt.Errorf("working memory: %w", err)
	}
	for i, region := range r.ports {
		if !r.staged[i] {
			r.kernelPorts[i] = region
		}
	}
	return nil
}

// checkArenas refuses arenas of the caller's that overlap an input, an output or each other.
func (r *run) checkArenas() error {
	for i, region := range r.Arenas {
		arena := backend.Placed{Address: region.Address(), Footprint: backend.Solid(r.ArenaSizes[i])}
		for j := range r.placed {
			switch {
			case !arena.Overlaps(&r.placed[j]):
			case j < len(r.ports):
				return errs.Invalid("the allocator's memory overlaps %s", r.portName(j))
			default:
				return errs.Invalid("the allocator gave one run the same memory twice")
			}
		}
		r.placed = append(r.placed, arena)
	}
	return nil
}

// stageInputs copies the staged inputs. Small ones go to a device together, since each copy takes it microseconds.
// On a stream of the caller's they cannot, because earlier work may have yet to write them.
func (r *run) stageInputs() error {
	const mostPacked = 16 << 10 // bytes
	if r.program.onHost || r.Stream != r.stream {
		return r.transfer(0, len(r.Inputs), r.kernelPorts, r.ports)
	}
	first, end, bytes := slices.Index(r.staged, true), 0, 0
	for i := range r.Inputs {
		if r.staged[i] {
			end, bytes = i+1, r.kernelPorts[i].Offset+r.portSizes[i]
		}
	}
	if end-first < 2 || bytes > mostPacked || r.kernelPorts[first].Buffer != r.kernelPorts[end-1].Buffer {
		return r.transfer(0, len(r.Inputs), r.kernelPorts, r.ports)
	}
	if r.packed == nil || r.packed.Size() < bytes {
		r.packed = make(backend.HostBuffer, bytes)
	}
	packed := r.packed.(backend.HostBuffer)
	for i, port := range r.ports[:end] {
		if r.staged[i] {
			copy(packed[r.kernelPorts[i].Offset:], port.Buffer.(backend.HostBuffer)[port.Offset:][:r.portSizes[i]])
		}
	}
	if err := r.Stream.Copy(r.kernelPorts[first], backend.Region{Buffer: r.packed}, bytes); err != nil {
		return fmt.Errorf("the inputs: %w", err)
	}
	return nil
}

// transfer copies the staged ones of some inputs and outputs.
func (r *run) transfer(first, end int, dst, src []backend.Region) error {
	for i := first; i < end; i++ {
		if r.staged[i] {
			if err := r.Stream.Copy(dst[i], src[i], r.portSizes[i]); err != nil {
				return fmt.Errorf("%s: %w", r.portName(i), err)
			}
		}
	}
	return nil
}
