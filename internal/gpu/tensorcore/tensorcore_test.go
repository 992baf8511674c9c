package tensorcore_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/engine/primitive"
	"github.com/godnn/godnn/internal/gpu"
	"github.com/godnn/godnn/internal/gpu/tensorcore"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/lower"
	"github.com/godnn/godnn/internal/reference/oracle"
	"github.com/godnn/godnn/internal/reference/suite"
	"github.com/godnn/godnn/internal/testing/conformance"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// forced is an engine that makes one choice for every kernel that offers it, and passes over faster tiers.
type forced struct {
	*gpu.Engine
	choice gpu.Choice
}

func (f forced) Compile(k kernel.Kernel) (backend.Kernel, error) {
	if slices.Contains(f.Choices(k), f.choice) {
		return f.CompileAs(k, f.choice)
	}
	return f.Engine.Compile(k)
}

// check runs a problem twice. It must be right, repeat bit for bit, and have run on the chosen tier.
func check(t *testing.T, engine forced, p problem) {
	compiled, err := primitive.New(engine, p.op, lower.Epilogue{})
	if err != nil {
		t.Fatal(err)
	}
	if t.Log(compiled.Name()); !strings.Contains("+"+compiled.Name(), "+"+engine.choice.Generator+":") {
		t.Errorf("it did not run on %s", engine.choice.Generator)
	}
	inputs := suite.Inputs(compiled.Op, 1)
	first, err := conformance.Execute(t, engine, compiled, inputs, false)
	if err == nil {
		err = suite.Verify(compiled.Op, compiled.Name(), inputs, first)
	}
	if err != nil {
		t.Fatal(err)
	}
	second, err := conformance.Execute(t, engine, compiled, inputs, false)
	for arg, values := range first {
		if err != nil || !slices.Equal(values.Data, second[arg].Data) {
			t.Errorf("%v differs in a second run (%v)", arg, err)
		}
	}
}

func TestTiersMatchTheReference(t *testing.T) {
	engine := openTensorCores(t)
	for i, p := range slices.Concat(everyTile, preferredTile) {
		lowered, err := lower.Lower(engine, p.op, lower.Epilogue{})
		if err != nil {
			t.Fatal(err)
		}
		choices := slices.DeleteFunc(engine.Choices(lowered.Kernels[len(lowered.Kernels)-1]), func(c gpu.Choice) bool {
			return !isTier(c.Generator) || c.Variant > 0 && i >= len(everyTile)
		})
		if len(choices) == 0 {
			t.Errorf("no tier takes %s", p.name)
		}
		for _, choice := range choices {
			t.Run(fmt.Sprint(p.name, "/", choice.Generator, "/", choice.Variant), func(t *testing.T) {
				t.Parallel()
				check(t, forced{engine, choice}, p)
			})
		}
	}
}

func TestAttentionOfValuesThatAreNotFinite(t *testing.T) {
	engine := openTensorCores(t)
	for _, c := range slices.Concat(
		conformance.NonFiniteAttentions(tensor.F16, 140, 270, 40), conformance.NonFiniteAttentions(tensor.BF16, 9, 70, 72),
		slices.DeleteFunc(conformance.CachedAttentions(tensor.F16), func(c conformance.Case) bool {
			return strings.Contains(c.Name, "transposed") || strings.Contains(c.Name, "f64") ||
				c.Op.(op.Attention).Queries.Dim(-2) == 1
		}),
	) {
		lowered := testenv.Must(lower.Lower(engine, c.Op, lower.Epilogue{}))
		last := lowered.Kernels[len(lowered.Kernels)-1]
		choices := slices.DeleteFunc(engine.Choices(last), func(c gpu.Choice) bool { return !isTier(c.Generator) })
		if len(choices) == 0 {
			t.Errorf("no tier takes %s", c.Name)
		}
		for _, choice := range choices {
			t.Run(fmt.Sprint(c.Name, "/", choice.Generator, "/", choice.Variant), func(t *testing.T) {
				t.Parallel()
				kernels, err := c.Check(t, forced{engine, choice})
				if err != nil || !strings.Contains("+"+kernels, "+"+choice.Generator+":") {
					t.Errorf("on %s: %v", kernels, err)
				}
			})
		}
	}
}

func TestMergedGroupsKeepTheirNaNs(t *testing.T) {
	engine := openTensorCores(t)
	c := conformance.Case{Op: groupedConv(tensor.F16, 2, 32, 4, 12, 1), Edit: func(inputs map[op.Arg]oracle.Array) {
		for i, x := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), math.NaN()} {
			inputs[op.Src].Data[9001*i+77] = x
		}
	}}
	lowered := testenv.Must(lower.Lower(engine, c.Op, lower.Epilogue{}))
	for _, choice := range engine.Choices(lowered.Kernels[len(lowered.Kernels)-1]) {
		if isTier(choice.Generator) {
			t.Run(fmt.Sprint(choice), func(t *testing.T) {
				t.Parallel()
				if kernels, err := c.Check(t, forced{engine, choice}); err != nil || !strings.Contains(kernels, ":merged") {
					t.Errorf("on %s: %v", kernels, err)
				}
			})
		}
	}
}

// The taps that fill up the last chunk lie outside the window, and must not bring its neighbours in.
func TestMergedTapsSeeOnlyTheirWindow(t *testing.T) {
	engine := openTensorCores(t)
	c := conformance.Case{Op: conv(tensor.F16, 2, 3, 130, 8, 3, 1), Edit: func(inputs map[op.Arg]oracle.Array) {
		for i, x := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
			inputs[op.Src].Data[19001*i+777] = x
		}
	}}
	if kernels, err := c.Check(t, engine); err != nil || !strings.Contains(kernels, ":taps") {
		t.Errorf("on %s: %v", kernels, err)
	}
}

func isTier(generator string) bool {
	for _, g := range tensorcore.Generators {
		if g.Name == generator {
			return true
		}
	}
	return false
}
