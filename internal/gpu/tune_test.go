package gpu

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/gpu/clgen"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/testing/cltest"
	"github.com/godnn/godnn/internal/testing/testenv"
)

// wasteful prefers a variant of hundreds of launches to one of a single launch.
var wasteful = clgen.Generator{Name: "wasteful", Generate: func(r clgen.Request) (clgen.Dispatch, error) {
	one := [3]int{1, 1, 1}
	launch := clgen.Launch{Program: clgen.Program{Source: "kernel void k(void) {}"}, Entry: "k", Global: one, Local: one}
	count := []int{200, 1}[r.Variant]
	return clgen.Dispatch{Name: fmt.Sprint(count), Launches: slices.Repeat([]clgen.Launch{launch}, count), Variants: 2}, nil
}}

func TestTuningOutlivesItsEngine(t *testing.T) {
	dir := t.TempDir()
	for _, step := range []struct {
		tune bool
		want string
	}{{false, "200"}, {true, "1"}, {false, "1"}} {
		e := testenv.Must(Open(cltest.Device(t), "test", backend.DeviceOptions{CacheDir: dir, CacheLimit: 1 << 24, Tune: step.tune}))
		e.generators = []clgen.Generator{wasteful}
		if got := testenv.Must(e.Compile(&kernel.Loop{})).Name(); got != step.want {
			t.Errorf("with tuning %v, the variant of %s launches was taken, want that of %s", step.tune, got, step.want)
		}
		testenv.Check(t, e.Close())
	}
}

func TestTheNextGeneratorTakesOverFromOneThatDoesNotBuild(t *testing.T) {
	e := openEngine(t)
	broken := clgen.Generator{Name: "broken", Generate: func(r clgen.Request) (clgen.Dispatch, error) {
		dispatch, err := wasteful.Generate(r)
		dispatch.Launches[0].Program.Source = "kernel void k(void) { no_such_instruction; }"
		return dispatch, err
	}}
	e.generators = []clgen.Generator{broken, wasteful}
	if reasons := testenv.Must(e.Compile(&kernel.Loop{})).Declined(); len(reasons) != 1 ||
		!strings.Contains(reasons[0], "no_such_instruction") {
		t.Errorf("the reasons are %q", reasons)
	}
}
