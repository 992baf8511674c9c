package hostops

import (
	"cmp"
	"slices"

	"github.com/godnn/godnn/tensor"
)

// NonMaxSuppression keeps the best boxes of each class, dropping those that overlap a better one.
type NonMaxSuppression struct {
	Centered   bool // a box is a centre and a size, not two corners
	Limit      int  // for each class
	MaxOverlap float32
	MinScore   float64
}

// box holds the bounds along two axes. It is in f32, so that an overlap right at the threshold falls on the same
// side as in other runtimes.
type box struct{ low, high [2]float32 }

// Apply takes boxes [N, B, 4] and scores [N, C, B], and returns a row (n, c, b) for each box that it keeps.
func (s NonMaxSuppression) Apply(boxes, scores *tensor.Tensor) (*tensor.Tensor, error) {
	batch, classes, count := scores.Dims()[0], scores.Dims()[1], scores.Dims()[2]
	if err := expectDims("the boxes", boxes, batch, count, 4); err != nil {
		return nil, err
	}
	all := make([]box, batch*count)
	for i := range all {
		all[i] = s.box(boxes, i)
	}
	var rows []int
	values := load[float64](scores)
	for line := range min(batch*classes, scores.Len()) {
		n, c := line/classes, line%classes
		for _, b := range s.keep(all[n*count:][:count], values[line*count:][:count]) {
			rows = append(rows, n, c, b)
		}
	}
	return FromInts(rows, len(rows)/3, 3)
}

func (s NonMaxSuppression) box(boxes *tensor.Tensor, i int) (b box) {
	for axis := range 2 {
		p, q := float32(boxes.At(4*i+axis)), float32(boxes.At(4*i+2+axis))
		if s.Centered {
			p, q = p-q/2, p+q/2
		}
		b.low[axis], b.high[axis] = min(p, q), max(p, q)
	}
	return b
}

func (s NonMaxSuppression) keep(boxes []box, scores []float64) []int {
	var candidates, kept []int
	for i, score := range scores {
		if score > s.MinScore {
			candidates = append(candidates, i)
		}
	}
	slices.SortStableFunc(candidates, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	for _, i := range candidates {
		if len(kept) >= s.Limit {
			break
		}
		if !slices.ContainsFunc(kept, func(j int) bool { return overlap(boxes[i], boxes[j]) > s.MaxOverlap }) {
			kept = append(kept, i)
		}
	}
	return kept
}

func (b box) area() float32 { return float32(max(b.high[0]-b.low[0], 0) * max(b.high[1]-b.low[1], 0)) }

// overlap is the intersection over the union.
func overlap(a, b box) float32 {
	var both box
	for axis := range 2 {
		both.low[axis], both.high[axis] = max(a.low[axis], b.low[axis]), min(a.high[axis], b.high[axis])
	}
	return both.area() / (a.area() + b.area() - both.area())
}
