package runner

import (
	"cmp"
	"math"
	"regexp"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/onnx/translate"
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
	classes := slices.DeleteFunc(ints.Range(0, dims[1]), func(i int) bool { return !isFinite(t.At(i)) })
	slices.SortStableFunc(classes, func(a, b int) int { return cmp.Compare(t.At(b), t.At(a)) })
	var top []Class
	for _, i := range classes[:min(shown, len(classes))] {
		top = append(top, Class{i, t.At(i)})
	}
	return top
}
