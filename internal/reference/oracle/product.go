package oracle

import (
	"math"
	"slices"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/op"
	"github.com/godnn/godnn/tensor"
)

// multiplyRows adds to c[i, j] the dot product of row i of a and row j of b.
func multiplyRows(c, a, b []float64, m, n, k int) {
	const band = 32 // rows of b that stay in the cache
	parallel(ints.CeilDiv(n, band), band*m*k, func(first, end int) {
		for start := first * band; start < end*band; start += band {
			stop := min(start+band, n)
			for i := range m {
				row, j := a[i*k:][:k], start
				for ; j+4 <= stop; j += 4 {
					addFourDots(c[i*n+j:], row, b[j*k:])
				}
				for ; j < stop; j++ {
					for x, y := range b[j*k:][:k] {
						c[i*n+j] += row[x] * y
					}
				}
			}
		}
	})
}

func addFourDots(sums, row, rows []float64) {
	k := len(row)
	b0, b1, b2, b3 := rows[:k], rows[k:][:k], rows[2*k:][:k], rows[3*k:][:k]
	var s0, s1, s2, s3 float64
	for i, x := range row {
		s0, s1, s2, s3 = s0+x*b0[i], s1+x*b1[i], s2+x*b2[i], s3+x*b3[i]
	}
	sums[0], sums[1], sums[2], sums[3] = sums[0]+s0, sums[1]+s1, sums[2]+s2, sums[3]+s3
}

// dots returns the dot products of the rows of a with those of b, for batches that broadcast.
func dots(a, b *node) *node {
	batch := common(a.Dims[:len(a.Dims)-2], b.Dims[:len(b.Dims)-2])
	m, n, k := a.Dims[len(a.Dims)-2], b.Dims[len(b.Dims)-2], a.Dims[len(a.Dims)-1]
	c := Zeros(append(slices.Clone(batch), m, n)...)
	ofA, ofB := stretched(a.Dims[:len(a.Dims)-2], batch), stretched(b.Dims[:len(b.Dims)-2], batch)
	for i := range ofA {
		multiplyRows(c.Data[i*m*n:], a.Data[ofA[i]*m*k:], b.Data[ofB[i]*n*k:], m, n, k)
	}
	return derive(c, func(grad []float64) {
		pass := func(to, g, other *node) {
			if to.tape != nil {
				addTo(to.gradient(), dots(g, constant(other.Array).transpose()).sumTo(to.Dims).Data)
			}
		}
		g := constant(Array{c.Dims, grad})
		pass(a, g, b)
		pass(b, g.transpose(), a)
	}, a, b)
}

func matMul(a, b *node) *node { return dots(a, b.transpose()) }

func flatten(n *node) *node { return n.reshape(n.Dims[0], ints.Product(n.Dims[1:])) }

// product is the matrix product of an operation's source and weights.
func (c *calculation) product(src, weights *node) *node {
	c.noteProduct(src.Dims[len(src.Dims)-1])
	return matMul(src, weights)
}

// roundBlocks returns what a source stands for once it is quantized in blocks of some size, if that is not 0.
func roundBlocks(src *node, size int) *node {
	if size == 0 {
		return src
	}
	rounded := Zeros(src.Dims...)
	for first := 0; first < len(src.Data); first += size {
		greatest := 0.0
		for _, x := range src.Data[first:][:size] {
			greatest = max(greatest, math.Abs(x))
		}
		// The inverse has the digits of an f32, but any exponent.
		fraction, exponent := math.Frexp(greatest)
		inverse, scale := math.Ldexp(float64(127/float32(fraction)), -exponent), float64(float32(greatest)/127)
		for i := first; i < first+size && greatest != 0; i++ {
			rounded.Data[i] = math.RoundToEven(float64(float32(src.Data[i]*inverse))) * scale
		}
	}
	return constant(rounded)
}

func (c *calculation) noteProduct(terms int) {
	c.valueType = meet(c.valueType, c.typeOf(op.Weights), tensor.S32)
	c.scale *= RMS(c.in[op.Weights].Data) * math.Sqrt(float64(terms))
}

// patches lists, for each window and then each of its cells in each channel, the place in a channels×space array.
func patches(channels int, space, windows, kernel, stride, dilation, pad []int) []int {
	reserve(slices.Concat([]int{channels}, windows, kernel))
	cells, area := ints.Product(kernel), ints.Product(space)
	places := make([]int, 0, ints.Product(windows)*channels*cells)
	corner := make([]int, len(windows))
	for window := range ints.Product(windows) {
		for dim := range corner {
			corner[dim] = window/ints.Product(windows[dim+1:])%windows[dim]*stride[dim] - pad[dim]
		}
		inChannel := positions(kernel, func(dim, k int) int {
			if x := corner[dim] + k*dilation[dim]; x >= 0 && x < space[dim] {
				return x * ints.Product(space[dim+1:])
			}
			return -1
		})
		for channel := range channels {
			for _, place := range inChannel {
				if place >= 0 {
					place += channel * area
				}
				places = append(places, place)
			}
		}
	}
	return places
}

// eachGroup joins the results of a convolution for each sample and group. It is given the channels×space of the
// source, and the OC×IC×cells of the weights.
func (c *calculation) eachGroup(o op.Conv, convolve func(src, weights *node) *node) *node {
	src, dims := c.in[op.Src], o.Dst.Dims()
	groups, w := 1, o.Weights.Dims()
	if len(w) > len(dims) {
		groups, w = w[0], w[1:]
	}
	c.noteProduct(ints.Product(w[1:]))
	src = src.reshape(dims[0], groups, w[1], ints.Product(src.Dims[2:]))
	weights := c.in[op.Weights].reshape(groups, w[0], w[1], ints.Product(w[2:]))
	parts := []*node{constant(Zeros(0))}
	for sample := range dims[0] {
		for group := range groups {
			part := convolve(src.at(sample, group), weights.at(group))
			parts = append(parts, part.reshape(len(part.Data)))
		}
	}
	return concat(0, parts...).reshape(dims...).plus(perChannel(c.in[op.Bias], len(dims)))
}

// perChannel makes a vector broadcast along dim 1 of an array of some rank.
func perChannel(n *node, rank int) *node {
	if n == nil {
		return nil
	}
	return n.reshape(with(slices.Repeat([]int{1}, rank-1), 0, len(n.Data))...)
}

func kernelOf(o op.Conv) (outputs, inputs int, kernel []int) {
	w := o.Weights.Dims()[o.Weights.Rank()-o.Src.Rank():]
	return w[0], w[1], w[2:]
}

func (c *calculation) conv(o op.Conv) *node {
	outputs, inputs, kernel := kernelOf(o)
	windows, depth := o.Dst.Dims()[2:], inputs*ints.Product(kernel)
	places := patches(inputs, o.Src.Dims()[2:], windows, kernel, o.Stride, o.Dilation, o.Pad)
	return c.eachGroup(o, func(src, weights *node) *node {
		return dots(weights.reshape(outputs, depth), src.take([]int{ints.Product(windows), depth}, places))
	})
}

func (c *calculation) deconv(o op.Deconv) *node {
	outputs, inputs, kernel := kernelOf(op.Conv(o))
	space := o.Dst.Dims()[2:]
	places := patches(outputs, space, o.Src.Dims()[2:], kernel, o.Stride, o.Dilation, o.Pad)
	return c.eachGroup(op.Conv(o), func(src, weights *node) *node {
		stamps := dots(src.transpose(), weights.transpose().reshape(outputs*ints.Product(kernel), inputs))
		return stamps.put([]int{outputs, ints.Product(space)}, places)
	})
}
