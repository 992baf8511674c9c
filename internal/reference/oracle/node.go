package oracle

import (
	"cmp"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// node is an array within a calculation. Operations are defined from the few steps in this file, each of which knows
// its own gradient, so a backward pass is the forward definition run in reverse.
type node struct {
	Array
	// tape is nil unless a gradient is wanted of something that the node depends on.
	tape *tape
	grad []float64
}

// tape lists, for each node in order of creation, the step that passes its gradient on.
type tape []func()

func constant(a Array) *node { return &node{Array: a} }

func scalar(x float64) *node { return constant(Array{Data: []float64{x}}) }

// derive makes a node from others. If a gradient reaches it, back is called to pass that on.
func derive(a Array, back func(grad []float64), sources ...*node) *node {
	n := constant(a)
	for _, source := range sources {
		n.tape = cmp.Or(n.tape, source.tape)
	}
	if n.tape != nil {
		*n.tape = append(*n.tape, func() {
			if n.grad != nil {
				back(n.grad)
			}
		})
	}
	return n
}

// gradient returns where to add to the node's gradient.
func (n *node) gradient() []float64 {
	if n.grad == nil {
		n.grad = make([]float64, len(n.Data))
	}
	return n.grad
}

func addTo(total, part []float64) {
	for i, x := range part {
		total[i] += x
	}
}

// reshape gives the same elements other dims.
func (n *node) reshape(dims ...int) *node {
	return derive(Array{dims, n.Data}, func(grad []float64) { addTo(n.gradient(), grad) }, n)
}

// assume gives the node other values, but keeps its place in the gradient.
func (n *node) assume(values []float64) *node {
	return derive(Array{n.Dims, values}, func(grad []float64) { addTo(n.gradient(), grad) }, n)
}

func collect(into, from []float64, places []int) {
	for i, place := range places {
		if place >= 0 {
			into[i] += from[place]
		}
	}
}

func scatter(into, from []float64, places []int) {
	for i, place := range places {
		if place >= 0 {
			into[place] += from[i]
		}
	}
}

// take returns the elements at some places, and zero for a place of -1.
func (n *node) take(dims, places []int) *node {
	a := Zeros(dims...)
	for i, place := range places {
		if place >= 0 {
			a.Data[i] = n.Data[place]
		}
	}
	return derive(a, func(grad []float64) { scatter(n.gradient(), grad, places) }, n)
}

// put adds each element to a place in a new array.
func (n *node) put(dims, places []int) *node {
	a := Zeros(dims...)
	scatter(a.Data, n.Data, places)
	return derive(a, func(grad []float64) { collect(n.gradient(), grad, places) }, n)
}

// remap gives one axis a size, and for each index i along it the node's index source(i), or zero if that is outside.
func (n *node) remap(axis, size int, source func(i int) int) *node {
	dims := with(n.Dims, axis, size)
	return n.take(dims, positions(dims, func(dim, i int) int {
		if dim == axis {
			i = source(i)
		}
		if i < 0 || i >= n.Dims[dim] {
			return -1
		}
		return i * ints.Product(n.Dims[dim+1:])
	}))
}

// slice returns size indices of one dim, from first on.
func (n *node) slice(axis, first, size int) *node {
	return n.remap(axis, size, func(i int) int { return first + i })
}

// at fixes the first indices.
func (n *node) at(index ...int) *node {
	first := 0
	for dim, i := range index {
		first += i * ints.Product(n.Dims[dim+1:])
	}
	dims := n.Dims[len(index):]
	return derive(Array{dims, n.Data[first : first+ints.Product(dims)]},
		func(grad []float64) { addTo(n.gradient()[first:], grad) }, n)
}

func with(dims []int, axis, size int) []int {
	dims = slices.Clone(dims)
	dims[axis] = size
	return dims
}

// transpose swaps the last two dims.
func (n *node) transpose() *node {
	last := len(n.Dims) - 1
	order := append(ints.Range(0, last-1), last, last-1)
	dims := with(with(n.Dims, last, n.Dims[last-1]), last-1, n.Dims[last])
	return n.take(dims, positions(dims, func(dim, i int) int { return i * ints.Product(n.Dims[order[dim]+1:]) }))
}

// concat joins nodes along an axis.
func concat(axis int, parts ...*node) *node {
	size := 0
	for _, part := range parts {
		size += part.Dims[axis]
	}
	a := Zeros(with(parts[0].Dims, axis, size)...)
	runs := func(visit func(part *node, from, to, length int)) {
		to := 0
		for outer := range ints.Product(a.Dims[:axis]) {
			for _, part := range parts {
				length := ints.Product(part.Dims[axis:])
				visit(part, outer*length, to, length)
				to += length
			}
		}
	}
	runs(func(part *node, from, to, length int) { copy(a.Data[to:], part.Data[from:from+length]) })
	return derive(a, func(grad []float64) {
		runs(func(part *node, from, to, length int) { addTo(part.gradient()[from:], grad[to:to+length]) })
	}, parts...)
}

// stretched lists, for each element of dims, the element of small that covers it. The ends of the two are aligned,
// and an index of small covers an equal run of indices.
func stretched(small, dims []int) []int {
	return positions(dims, func(dim, i int) int {
		if dim -= len(dims) - len(small); dim >= 0 {
			return i / (dims[dim+len(dims)-len(small)] / small[dim]) * ints.Product(small[dim+1:])
		}
		return 0
	})
}

func (n *node) stretch(dims []int) *node {
	if slices.Equal(n.Dims, dims) {
		return n
	}
	return n.take(dims, stretched(n.Dims, dims))
}

// sumTo sums along the dims that are to have size 1.
func (n *node) sumTo(dims []int) *node { return n.put(dims, stretched(dims, n.Dims)) }

func (n *node) meanTo(dims []int) *node {
	return n.sumTo(dims).div(scalar(float64(len(n.Data)) / float64(ints.Product(dims))))
}

// common returns the dims that some others broadcast to.
func common(all ...[]int) []int {
	var dims []int
	for _, other := range all {
		for len(dims) < len(other) {
			dims = slices.Insert(dims, 0, 1)
		}
		for i, size := range other {
			if size != 1 {
				dims[len(dims)-len(other)+i] = size
			}
		}
	}
	return dims
}

// rule is an elementwise function of up to three arguments, and its slopes by them if it has any.
type rule struct {
	value  func(x, y, z float64) float64
	slopes func(x, y, z float64) [3]float64
}

// apply applies a rule to nodes that broadcast against each other.
func apply(r rule, args ...*node) *node {
	var dims []int
	for _, arg := range args {
		dims = common(dims, arg.Dims)
	}
	args = slices.Clone(args)
	for i, arg := range args {
		args[i] = arg.stretch(dims)
	}
	x, y, z := args[0].Data, args[min(1, len(args)-1)].Data, args[len(args)-1].Data
	a := Zeros(dims...)
	parallel(len(x), 4, func(first, end int) {
		for i := first; i < end; i++ {
			a.Data[i] = r.value(x[i], y[i], z[i])
		}
	})
	return derive(a, func(grad []float64) {
		for i, g := range grad {
			if g != 0 && r.slopes != nil {
				slopes := r.slopes(x[i], y[i], z[i])
				for k, arg := range args {
					arg.gradient()[i] += g * slopes[k]
				}
			}
		}
	}, args...)
}

// call applies a function of floats that has no parameters.
func (n *node) call(name string, others ...*node) *node {
	return apply(ruleOf(op.Func{Name: name}, tensor.F64), append([]*node{n}, others...)...)
}

func (n *node) add(m *node) *node { return n.call("add", m) }
func (n *node) sub(m *node) *node { return n.call("sub", m) }
func (n *node) mul(m *node) *node { return n.call("mul", m) }
func (n *node) div(m *node) *node { return n.call("div", m) }

func (n *node) pow(p float64) *node { return n.call("power", scalar(p)) }

// plus and times take an operand that may be absent.
func (n *node) plus(m *node) *node {
	if m == nil {
		return n
	}
	return n.add(m)
}

func (n *node) times(m *node) *node {
	if m == nil {
		return n
	}
	return n.mul(m)
}
