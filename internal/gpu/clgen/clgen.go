// Package clgen is what the OpenCL kernel generators share. A generator is a pure function from a kernel to source
// text and launches, so it can be tested without a device.
//
// Source depends on a kernel's structure and never on a batch, a length or an image size. Those are arguments, so
// that one build serves many shapes.
package clgen

import "github.com/godnn/godnn/internal/kernel"

// Device holds the facts that generators choose by.
type Device struct {
	ComputeUnits int
	MaxGroupSize int
	LocalBytes   int
	IsCPU        bool
	Doubles      bool // cl_khr_fp64
	// CostlyBuffers says that each buffer argument slows a launch down, even one that repeats another.
	CostlyBuffers bool
	// Replays says that a launch within a network costs the host nothing, and the device little.
	Replays bool
	// SM is the compute capability of an NVIDIA device, such as 90, and 0 for any other.
	SM int
}

// StaticLocalBytes returns the local memory that a kernel can declare. NVIDIA's driver reports less than that.
func (d Device) StaticLocalBytes() int {
	switch {
	case d.SM == 90 || d.SM == 100:
		return 227 << 10
	case d.SM == 80:
		return 163 << 10
	case d.SM > 80:
		return 99 << 10
	}
	return d.LocalBytes
}

// VectorBytes is the widest access of any kernel.
const VectorBytes = 16

// Request is a kernel to generate.
type Request struct {
	Device Device
	Kernel kernel.Kernel
	// Aligned promises that every region starts at a multiple of VectorBytes. An engine asks again without it
	// when it meets one that does not.
	Aligned bool
	// Variant picks among the dispatches that a generator could make, such as its tiles. 0 is the one that its rule
	// prefers, and the rest are for tuning.
	Variant int
	// Stage is the kernel's place in a bundle, if it is a part of one.
	Stage int
}

// Generator is one implementation.
type Generator struct {
	Name string
	// Generate returns an error that says why when it declines.
	Generate func(Request) (Dispatch, error)
}

// Dispatch is the launches, in order, that carry out a kernel.
type Dispatch struct {
	Name     string // of the implementation, such as "ocl:map"
	Launches []Launch
	Scratch  int // bytes
	Variants int // how many the request could have asked for, if more than one
}

// Program is OpenCL C source, and how to build it.
type Program struct {
	Source, Options string
	// Patch, if set, edits the binary that the source builds to. It depends on nothing but that binary.
	Patch func(binary []byte) []byte
}

// Launch is one enqueued range. Global is a multiple of Local, and neither has a zero.
type Launch struct {
	Program       Program
	Entry         string
	Global, Local [3]int
	Args          []Arg
	// Sharing is how many of the first regions may be passed as a null pointer and a [SharedOffset].
	Sharing int
	// Early has the buffers that the kernel loads from before AWAIT_INPUTS. A replay does not let it overlap their writer.
	Early []int
}

// MostSharing bounds Launch.Sharing, and so the choices that a kernel makes among its pointers.
const MostSharing = 8

// SharedOffset returns the offset argument of a region whose buffer was passed some regions back.
func SharedOffset(offset, back int) int { return offset | back<<offsetBits }

const offsetBits = 56

// The buffers that an Arg can name besides the kernel's own.
const (
	// Scratch is the dispatch's working memory.
	Scratch = -2
	// BadIndex is a record that fails the stream's next Wait: two ints and a long. In place of an offset it comes with a
	// tag. The first work-item to meet a bad index turns the first int from 0 to that tag, and stores its Stage and the index.
	BadIndex = -3
)

// BadIndexBytes is the size of the record behind BadIndex.
const BadIndexBytes = 16

// Arg is an argument of a launch. With a Value it is one parameter, passed as those bytes. Otherwise it is two: a
// __global pointer to a buffer, and the offset of the region in it, as a long that counts bytes.
type Arg struct {
	Value  []byte
	Buffer int
}
