package ocl_test

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/gpu/ocl"
	"github.com/godnn/godnn/internal/testing/testenv"
)

var (
	effort = flag.Int("effort", 1, "multiplies the number of random loops and sampled operations")
	dump   = flag.String("dump", "", "write the pinned kernels' source into this directory")
)

var h100 = clgen.Device{ComputeUnits: 132, MaxGroupSize: 1024, LocalBytes: 48 << 10, Doubles: true, CostlyBuffers: true, SM: 90}

func generate(t *testing.T, device clgen.Device, p *problem) clgen.Dispatch {
	t.Helper()
	dispatch, err := ocl.Generate(clgen.Request{Device: device, Kernel: p.kernel(), Aligned: true})
	testenv.Check(t, err)
	return dispatch
}

// No GPU runs in CI, so a change to what one would be given has to be made on purpose.
func TestSourceIsPinned(t *testing.T) {
	var got strings.Builder
	for _, p := range slices.Concat(boundByMemory, products) {
		dispatch := generate(t, h100, p.problem)
		for i, l := range dispatch.Launches {
			digest := sha256.Sum256([]byte(strings.ReplaceAll(l.Program.Source, "\r", "") + l.Program.Options))
			fmt.Fprintf(&got, "%s %s %s %dx%d %x\n", p.name, dispatch.Name, l.Entry, l.Global[0]/l.Local[0], l.Local[0], digest[:6])
			if *dump != "" {
				testenv.Check(t, os.WriteFile(filepath.Join(*dump, fmt.Sprintf("%s.%d.cl", p.name, i)), []byte(l.Program.Source), 0o644))
			}
		}
	}
	testenv.Golden(t, "testdata/plans.txt", got.String())
}

func TestOneBuildServesManyShapes(t *testing.T) {
	for name, pair := range map[string][2]*problem{
		"eltwise":     {eltwise(f32, f32, 3, 64), eltwise(f32, f32, 999, 4096)},
		"layer norm":  {normalize(f32, 5000, 512, 1), normalize(f32, 70000, 512, 1)},
		"convolution": {convolve(f32, 256, 28, 128, 512, 3, 1, nhwc...), convolve(f32, 300, 112, 64, 256, 5, 2, nhwc...)},
		"attention":   {attend(f16, 2, 100, 100, 64, true), attend(f16, 7, 999, 2048, 32, true)},
	} {
		if generate(t, h100, pair[0]).Launches[0].Program.Source != generate(t, h100, pair[1]).Launches[0].Program.Source {
			t.Errorf("%s: two shapes need two builds", name)
		}
	}
}

// OpenCL 1.2 promises 32 KB of local memory, and many devices allow groups of no more than 256.
func TestModestDevicesAreServed(t *testing.T) {
	for _, groupSize := range []int{64, 256} {
		device := clgen.Device{ComputeUnits: 8, MaxGroupSize: groupSize, LocalBytes: 32 << 10}
		for _, p := range slices.Concat(boundByMemory, products) {
			for _, l := range generate(t, device, p.problem).Launches {
				if l.Local[0] > groupSize {
					t.Errorf("%s: a group of %d is above the limit of %d", p.name, l.Local[0], groupSize)
				}
			}
		}
	}
}
