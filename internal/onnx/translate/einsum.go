package translate

import (
	"maps"
	"slices"
	"strings"

	"github.com/godnn/godnn/graph/dim"
	"github.com/godnn/godnn/op"
)

// term is an operand of an Einsum, with a label for each axis. The axes of an ellipsis are labelled by their distance
// from its end, which no letter can equal.
type term struct {
	value  value
	labels []rune
}

func (x term) has(label rune) bool { return slices.Contains(x.labels, label) }

func einsum(n *node) value {
	operands, result, explicit := strings.Cut(strings.ReplaceAll(n.stringAttr("equation", ""), " ", ""), "->")
	specs := strings.Split(operands, ",")
	require(len(specs) == len(n.operands), "the equation has %d terms, for %d inputs", len(specs), len(n.operands))
	terms, counts, ellipsis := make([]term, len(specs)), map[rune]int{}, 0
	for i, spec := range specs {
		x := n.input(i)
		width := x.Rank() - len(strings.Replace(spec, "...", "", 1))
		require(width == 0 || width > 0 && strings.Contains(spec, "..."), "%q does not fit %v", spec, x)
		ellipsis = max(ellipsis, width)
		for _, label := range einsumLabels(spec, 0) {
			counts[label]++
		}
		terms[i] = n.diagonal(term{x, einsumLabels(spec, width)})
	}
	if !explicit {
		maps.DeleteFunc(counts, func(_ rune, count int) bool { return count > 1 })
		result = "..." + string(slices.Sorted(maps.Keys(counts)))
	}
	output := term{labels: einsumLabels(result, ellipsis)}
	sum := terms[0]
	for i := 1; i < len(terms); i++ {
		sum = n.contract(sum, terms[i], append(slices.Clone(terms[i+1:]), output))
	}
	return n.arrange(n.sumUnused(sum, output), output.labels)
}

func einsumLabels(spec string, ellipsis int) (labels []rune) {
	for _, c := range strings.Replace(spec, "...", " ", 1) {
		if c != ' ' {
			require('a' <= c|0x20 && c|0x20 <= 'z', "%q is no term of an equation", spec)
			labels = append(labels, c)
			continue
		}
		for distance := ellipsis; distance > 0; distance-- {
			labels = append(labels, rune(distance))
		}
	}
	return labels
}

// arrange puts the axes of x in the order of the labels.
func (t *translator) arrange(x term, labels []rune) value {
	axes := make([]int, len(labels))
	for i, label := range labels {
		axes[i] = slices.Index(x.labels, label)
		require(axes[i] >= 0, "no input has the label %q", label)
	}
	return t.transpose(x.value, axes...)
}

// diagonal leaves one axis for each label that repeats.
func (t *translator) diagonal(x term) term {
	for second, label := range x.labels {
		first := slices.Index(x.labels, label)
		if first == second {
			continue
		}
		last, n := x.value.Rank()-1, size(x.value, first)
		v := t.moveAxis(t.moveAxis(x.value, second, last), first, last)
		v = t.slice(t.reshape(v, append(v.Dims()[:last-1], n.Mul(n))...), last-1, zero, n, t.static(n)+1)
		labels := slices.Delete(slices.Delete(slices.Clone(x.labels), second, second+1), first, first+1)
		return t.diagonal(term{v, append(labels, label)})
	}
	return x
}

func anyHas(terms []term, label rune) bool {
	return slices.ContainsFunc(terms, func(x term) bool { return x.has(label) })
}

// sumUnused sums over the axes whose labels none of the others has.
func (t *translator) sumUnused(x term, others ...term) term {
	var axes []int
	var labels []rune
	for axis, label := range x.labels {
		if anyHas(others, label) {
			labels = append(labels, label)
		} else {
			axes = append(axes, axis)
		}
	}
	return term{t.squeeze(t.reduce(op.ReduceSum, x.value, axes...), axes...), labels}
}

// contract multiplies two terms as one batch of matrices, and sums over the labels that no later term has.
func (t *translator) contract(a, b term, later []term) term {
	a, b = t.sumUnused(a, append(slices.Clone(later), b)...), t.sumUnused(b, append(slices.Clone(later), a)...)
	var batch, rows, inner []rune
	for _, label := range a.labels {
		switch {
		case !b.has(label):
			rows = append(rows, label)
		case anyHas(later, label):
			batch = append(batch, label)
		default:
			inner = append(inner, label)
		}
	}
	columns := slices.DeleteFunc(slices.Clone(b.labels), a.has)
	x, y := t.arrange(a, slices.Concat(batch, rows, inner)), t.arrange(b, slices.Concat(batch, inner, columns))
	rowDims, columnDims := x.Dims()[len(batch):][:len(rows)], y.Dims()[len(batch)+len(inner):]
	innerDims := x.Dims()[len(batch)+len(rows):]
	for i := range innerDims {
		innerDims[i] = innerDims[i].Broadcast(size(y, len(batch)+i))
	}
	asMatrices := func(v value, first, second []dim.Dim) value {
		if dims := slices.Concat(v.Dims()[:len(batch)], first, second); !slices.Equal(dims, v.Dims()) {
			v = t.expand(v, dims...)
		}
		return t.reshape(v, append(v.Dims()[:len(batch)], dim.Product(first...), dim.Product(second...))...)
	}
	product := t.matmul(asMatrices(x, rowDims, innerDims), asMatrices(y, innerDims, columnDims))
	dims := slices.Concat(product.Dims()[:len(batch)], rowDims, columnDims)
	return term{t.reshape(product, dims...), slices.Concat(batch, rows, columns)}
}
