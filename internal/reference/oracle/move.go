package oracle

import (
	"fmt"
	"math"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/op"
)

func shuffle(o op.Shuffle, src *node) *node {
	rows := src.Dims[o.Axis] / o.GroupSize
	return src.remap(o.Axis, src.Dims[o.Axis], func(i int) int { return i%rows*o.GroupSize + i/rows })
}

func (c *calculation) gather(o op.Gather) *node {
	src, indices := c.in[op.Src], c.in[op.Indices]
	size, inner := src.Dims[o.Axis], ints.Product(src.Dims[o.Axis+1:])
	dims := with(src.Dims, o.Axis, len(indices.Data))
	if o.Elements {
		dims = indices.Dims
	}
	places := positions(dims, func(dim, i int) int { return i * ints.Product(src.Dims[dim+1:]) * int(truth(dim != o.Axis)) })
	for i := range places {
		which := i
		if !o.Elements {
			which = i / inner % len(indices.Data)
		}
		index := indices.Data[which]
		if index < -float64(size) || index >= float64(size) {
			c.err = fmt.Errorf("gather: %w", errs.BadIndex(int64(min(index, math.Nextafter(1<<63, 0))), size))
			return nil
		}
		places[i] += (int(index) + size) % size * inner
	}
	return src.take(o.Dst.Dims(), places)
}
