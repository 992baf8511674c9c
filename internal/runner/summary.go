package runner

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/godnn/godnn/internal/ir"
	"github.com/godnn/godnn/internal/translate"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// Summary describes an input or an output. The statistics are of its finite elements.
type Summary struct {
	Name      string  `json:"name"`
	DType     string  `json:"dtype"`
	Dims      []int   `json:"dims"`
	Min       float64 `json:"min"`
	Max       float64 `json:"max"`
	Mean      float64 `json:"mean"`
	NonFinite int     `json:"non_finite"`
	// Top has the best classes of a classifier's first sample.
	Top []Class `json:"top,omitempty"`
	// Error is the relative L2 error against the reference, if that was asked for.
	Error *float64 `json:"error,omitempty"`
	Type  string   `json:"-"`
}

// Class is a class and its score.
type Class struct {
	Class int     `json:"class"`
	Score float64 `json:"score"`
}

func isFinite(x float64) bool { return !math.IsNaN(x - x) }

// Summarize describes a tensor.
func Summarize(name string, t *tensor.Tensor) Summary {
	s := Summary{Name: name, DType: t.DType().String(), Dims: append([]int{}, t.Dims()...), Type: t.String()}
	count := 0
	for i := range t.Len() {
		x := t.At(i)
		if !isFinite(x) {
			s.NonFinite++
			continue
		}
		if count++; count == 1 {
			s.Min, s.Max = x, x
		}
		s.Min, s.Max, s.Mean = min(s.Min, x), max(s.Max, x), s.Mean+(x/float64(count)-s.Mean/float64(count))
	}
	return s
}

var scoreNames = regexp.MustCompile(`(?i)logit|prob|softmax|score|label|class`)

// TopClasses returns the best classes of the first sample, if an output looks like a classifier's: a row of floats for
// each sample, made from an image or named as scores.
func (m *Model) TopClasses(name string, t *tensor.Tensor) []Class {
	const shown, imageRank = 5, 4
	dims := t.Dims()
	takesImage := slices.ContainsFunc(m.Inputs, func(p translate.Port) bool { return len(p.Dims) == imageRank })
	if !t.DType().IsFloat() || len(dims) < 2 || dims[1] < 2 || t.Len() == 0 || t.Len() != dims[0]*dims[1] ||
		!takesImage && !scoreNames.MatchString(name) {
		return nil
	}
	classes := slices.DeleteFunc(ir.Axes(dims[1]), func(i int) bool { return !isFinite(t.At(i)) })
	slices.SortStableFunc(classes, func(a, b int) int { return cmp.Compare(t.At(b), t.At(a)) })
	var top []Class
	for _, i := range classes[:min(shown, len(classes))] {
		top = append(top, Class{i, t.At(i)})
	}
	return top
}

// RelativeError returns the L2 norm of got - want over that of want. It is math.MaxFloat64 if the dims differ, or an
// element that is not finite in either.
func RelativeError(got, want *tensor.Tensor) float64 {
	if !slices.Equal(got.Dims(), want.Dims()) {
		return math.MaxFloat64
	}
	var difference, norm float64
	for i := range want.Len() {
		if x, y := got.At(i), want.At(i); isFinite(x) && isFinite(y) {
			difference, norm = math.Hypot(difference, x-y), math.Hypot(norm, y)
		} else if x != y && (!math.IsNaN(x) || !math.IsNaN(y)) {
			return math.MaxFloat64
		}
	}
	return min(difference/cmp.Or(norm, 1), math.MaxFloat64)
}

// Tolerance returns the relative error that an output may have: ten times that of a primitive. In a model that
// quantizes its activations, the least difference can move a value by a whole step.
func (m *Model) Tolerance(mode op.FPMath, output tensor.DType) float64 {
	const single, half, brain, quantized = 1e-4, 2e-2, 1e-1, 5e-2
	if mode == op.BF16 || output == tensor.BF16 {
		return brain
	}
	for operator := range m.Operators {
		if strings.Contains(operator, "QuantizeLinear") || strings.Contains(operator, "QLinear") {
			return quantized
		}
	}
	if mode != op.Strict || output == tensor.F16 {
		return half
	}
	return single
}
