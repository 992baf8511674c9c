// Package conformance is the test suite that every engine runs: operations as values, on seeded data, into poisoned
// and fenced outputs, against the reference.
package conformance

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/engine/primitive"
	"github.com/godnn/godnn/internal/lower"
	"github.com/godnn/godnn/internal/reference/compare"
	"github.com/godnn/godnn/internal/reference/oracle"
	"github.com/godnn/godnn/internal/reference/suite"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
)

// Case is a test problem.
type Case struct {
	Name string
	Op   op.Op
	// Inputs replaces some of the seeded inputs. Values are repeated to fill an operand.
	Inputs map[op.Arg][]float64
	// Edit, if set, then changes the inputs in place.
	Edit func(inputs map[op.Arg]oracle.Array)
	// Want, if set, is the first output to four decimals, known from elsewhere than the reference. It is repeated too.
	Want []float64
	// InPlace makes Dst share the memory of Src.
	InPlace bool
}

// Run runs each case as a subtest, and logs the kernels that served it.
func Run(t *testing.T, engine backend.Engine, cases []Case) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			kernels, err := c.Check(t, engine)
			if t.Log(kernels); err != nil {
				t.Error(err)
			}
		})
	}
}

// Sample returns every nth case, for an engine on which a kernel takes long to build.
func Sample(cases []Case, n int) []Case {
	var sample []Case
	for chunk := range slices.Chunk(cases, n) {
		sample = append(sample, chunk[0])
	}
	return sample
}

// Check runs the case, and returns the names of its kernels and whatever was wrong.
func (c Case) Check(t testing.TB, engine backend.Engine) (kernels string, err error) {
	t.Helper()
	p, err := primitive.New(engine, c.Op, lower.Epilogue{})
	if err != nil {
		return "", err
	}
	inputs := suite.Inputs(p.Op, 1)
	for arg, values := range c.Inputs {
		inputs[arg] = repeated(values, inputs[arg].Dims)
	}
	if c.Edit != nil {
		c.Edit(inputs)
	}
	got, err := Execute(t, engine, p, inputs, c.InPlace)
	if err == nil && c.Want != nil {
		first := got[p.Operands[slices.IndexFunc(p.Operands, func(o op.Operand) bool { return o.Output })].Arg]
		err = matches(first, repeated(c.Want, first.Dims))
	}
	if err == nil {
		err = suite.Verify(p.Op, p.Name(), inputs, got)
	}
	if _, sumsGradients := got[op.Weights.Grad()]; err == nil && sumsGradients {
		again, failure := Execute(t, engine, p, inputs, c.InPlace)
		if err = failure; err == nil && !maps.EqualFunc(got, again, sameBits) {
			err = errors.New("a second run gave other gradients")
		}
	}
	return p.Name(), err
}

func sameBits(a, b oracle.Array) bool {
	return slices.EqualFunc(a.Data, b.Data, func(x, y float64) bool { return math.Float64bits(x) == math.Float64bits(y) })
}

func repeated(values []float64, dims []int) oracle.Array {
	a := oracle.Zeros(dims...)
	for i := range a.Data {
		a.Data[i] = values[i%len(values)]
	}
	return a
}

func matches(got, want oracle.Array) error {
	for i, x := range got.Data {
		if w := want.Data[i]; !compare.Floats(x, w, compare.Tolerance{Abs: 1e-4}) {
			return fmt.Errorf("element %d is %v, but is known to be %v", i, x, w)
		}
	}
	return nil
}

// Execute runs a primitive on fenced memory, and returns its outputs. It fails if any other byte of an operand
// changed, or if padding or sums are wrong.
func Execute(t testing.TB, engine backend.Engine, p *primitive.Primitive, inputs map[op.Arg]oracle.Array, inPlace bool,
) (map[op.Arg]oracle.Array, error) {
	t.Helper()
	stream, err := engine.NewStream()
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	device := &device{t: t, engine: engine, stream: stream}
	defer device.free()
	var regions []backend.Region
	var images [][]byte
	for _, operand := range p.Operands {
		image := bytes.Repeat([]byte{testenv.Poison}, operand.Desc.Size())
		if a, ok := inputs[operand.Arg]; ok && (!operand.Output || operand.Arg == op.Dst) {
			oracle.Encode(operand.Desc, a, image)
		}
		if inPlace && operand.Arg == op.Dst {
			regions, images = append(regions, regions[0]), append(images, images[0])
		} else {
			regions, images = append(regions, device.upload(image)), append(images, image)
		}
	}
	scratch := device.upload(bytes.Repeat([]byte{testenv.Poison}, p.Scratch))
	if device.err != nil {
		return nil, device.err
	}
	buffers, own := p.Bind(slices.Clone(regions), scratch)
	if err := cmp.Or(p.Launch(stream, buffers, own), stream.Wait(t.Context())); err != nil {
		return nil, err
	}
	device.download(scratch, p.Scratch)
	outputs := map[op.Arg]oracle.Array{}
	for i, operand := range p.Operands {
		after := device.download(regions[i], len(images[i]))
		if operand.Output {
			outputs[operand.Arg] = oracle.Decode(operand.Desc, after)
		}
		if !inPlace || i > 0 {
			device.err = cmp.Or(device.err, checkBytes(operand, images[i], after))
		}
	}
	return outputs, device.err
}

// checkBytes checks that a run changed no more of an operand's memory than it should.
func checkBytes(operand op.Operand, before, after []byte) error {
	d := operand.Desc
	if operand.Output {
		before, after = slices.Clone(before), slices.Clone(after)
		values := oracle.Decode(d, after)
		oracle.Encode(d, values, before)
		// A NaN has many codes, so the elements are written on both sides. The padding must then be there already.
		unpadded := slices.Clone(after)
		oracle.Encode(d, values, after)
		if !slices.ContainsFunc(values.Data, math.IsNaN) && d.DType().Bits() < 64 && !bytes.Equal(unpadded, after) {
			return fmt.Errorf("%v: the padding is not zero, or the sums are wrong", operand.Arg)
		}
		if last := len(before) - 1; d.DType().Bits() < 8 && last >= 0 {
			before[last] = after[last] // half of it may be spare
		}
	}
	if !bytes.Equal(before, after) {
		return fmt.Errorf("%v: memory that is no output was written", operand.Arg)
	}
	return nil
}

// device gives out fenced memory: against a guard page on the CPU engine, and between poisoned bytes on any other.
type device struct {
	t       testing.TB
	engine  backend.Engine
	stream  backend.Stream
	buffers []backend.Buffer
	err     error
}

var fence = bytes.Repeat([]byte{testenv.Poison}, backend.Alignment)

func (d *device) upload(image []byte) backend.Region {
	if d.engine.Info().Engine == "cpu" {
		memory := testenv.Fenced(d.t, len(image))
		copy(memory, image)
		return backend.Region{Buffer: backend.HostBuffer(memory)}
	}
	image = slices.Concat(fence, image, fence)
	buffer, err := d.engine.Alloc(len(image))
	if err == nil {
		d.buffers = append(d.buffers, buffer)
		err = d.stream.Copy(backend.Region{Buffer: buffer}, backend.Region{Buffer: backend.HostBuffer(image)}, len(image))
	}
	d.err = cmp.Or(d.err, err)
	return backend.Region{Buffer: buffer, Offset: len(fence)}
}

func (d *device) download(r backend.Region, size int) []byte {
	if memory, ok := r.Buffer.(backend.HostBuffer); ok {
		return memory
	}
	image := make([]byte, r.Buffer.Size())
	err := d.stream.Copy(backend.Region{Buffer: backend.HostBuffer(image)}, backend.Region{Buffer: r.Buffer}, len(image))
	d.err = cmp.Or(d.err, err, d.stream.Wait(d.t.Context()))
	if !bytes.HasPrefix(image, fence) || !bytes.HasPrefix(image[len(fence)+size:], fence) {
		d.err = cmp.Or(d.err, errors.New("memory outside a buffer was written"))
	}
	return image[len(fence):][:size]
}

func (d *device) free() {
	for _, buffer := range d.buffers {
		if err := buffer.Close(); err != nil {
			d.t.Error(err)
		}
	}
}
