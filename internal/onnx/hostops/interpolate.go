package hostops

import (
	"math"
	"slices"
)

// tap is one term of an interpolation.
type tap struct {
	at     int
	weight float64
}

// filter gives the weight of a sample by its distance from the point that is wanted.
type filter struct {
	radius float64
	weight func(distance float64) float64
}

var linearFilter = filter{1, func(d float64) float64 { return 1 - d }}

// cubicFilter is Keys' cubic convolution.
func cubicFilter(a float64) filter {
	return filter{2, func(d float64) float64 {
		if d <= 1 {
			return ((a+2)*d-(a+3))*d*d + 1
		}
		return a * (((d-5)*d+8)*d - 4)
	}}
}

// maxCoordinate keeps a wild coordinate within the range of an int. NaN counts as far away.
const maxCoordinate = 1 << 40

func bounded(x float64) float64 {
	if math.IsNaN(x) {
		return -maxCoordinate
	}
	return min(max(x, -maxCoordinate), maxCoordinate)
}

// taps returns the samples around x, with the filter made wider by a factor.
func (f filter) taps(x, widen float64) []tap {
	x = bounded(x)
	reach := f.radius * widen
	taps := make([]tap, 0, 4)
	for at := int(math.Floor(x-reach)) + 1; float64(at) < x+reach; at++ {
		taps = append(taps, tap{at, f.weight(math.Abs(float64(at)-x) / widen)})
	}
	return taps
}

// inside drops the taps that miss an axis of n elements.
func inside(taps []tap, n int) []tap {
	return slices.DeleteFunc(taps, func(t tap) bool { return t.at < 0 || t.at >= n })
}

// origin is the interpolation over no axes, from which nest starts.
var origin = []tap{{0, 1}}

// nest combines the taps over some axes with those along one more inner axis, of n elements.
func nest(outer, inner []tap, n int) []tap {
	taps := make([]tap, 0, len(outer)*len(inner))
	for _, o := range outer {
		for _, i := range inner {
			taps = append(taps, tap{o.at*n + i.at, o.weight * i.weight})
		}
	}
	return taps
}

func interpolate(data []float64, taps []tap) float64 {
	sum := 0.0
	for _, t := range taps {
		sum += data[t.at] * t.weight
	}
	return sum
}
