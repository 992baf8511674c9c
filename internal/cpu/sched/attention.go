package sched

import (
	"math"
	"unsafe"

	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/tensor"
)

// Visibility tells which keys the queries of one head of an attention see.
type Visibility struct{ Length, diagonal, window int }

// VisibilityAt reads the length and the start at a point of the batch axes.
func VisibilityAt(buffers []unsafe.Pointer, a *kernel.Attention, point []int) Visibility {
	_, key, _, _ := a.Axes()
	keys := a.Sizes[key]
	load := func(view int) int {
		v := &a.Views[view]
		at := unsafe.Add(buffers[v.Buffer], v.Type.Bytes(1)*v.Position(point))
		if v.Type == tensor.S32 {
			return min(max(int(*(*int32)(at)), 0), keys)
		}
		return int(min(max(*(*int64)(at), 0), int64(keys)))
	}
	v := Visibility{keys, keys, a.Window}
	if a.Lengths != 0 {
		v.Length = load(a.Lengths)
	}
	if a.Causal {
		v.diagonal = a.Diagonal
	}
	if a.Starts != 0 {
		v.diagonal += load(a.Starts)
	}
	return v
}

// Keys returns the keys [first, end) that a query sees. Neither falls as the query rises.
func (v Visibility) Keys(query int) (first, end int) {
	end = min(max(query+v.diagonal+1, 0), v.Length)
	if v.window > 0 {
		first = min(max(query+v.diagonal+1-v.window, 0), end)
	}
	return first, end
}

// Among is Keys within some keys, and counted from the first of those.
func (v Visibility) Among(query, from, count int) (first, end int) {
	first, end = v.Keys(query)
	return min(max(first-from, 0), count), min(max(end-from, 0), count)
}

// SinkAt returns the greatest score, and the sum of the weights relative to it, that an online softmax starts from at a
// point of the batch axes.
func SinkAt(buffers []unsafe.Pointer, a *kernel.Attention, point []int) (greatest, total float32) {
	if a.Sinks == 0 {
		return -math.MaxFloat32, 0
	}
	v := &a.Views[a.Sinks]
	switch sink := *(*float32)(unsafe.Add(buffers[v.Buffer], 4*v.Position(point))); {
	case sink < -math.MaxFloat32:
		return -math.MaxFloat32, 0
	case sink <= math.MaxFloat32:
		return sink, 1
	}
	return 0, float32(math.NaN())
}
