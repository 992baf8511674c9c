package onnx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"

	"github.com/godnn/godnn"
	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/onnx/translate"
	"github.com/godnn/godnn/tensor"
)

// carry is a value that a state takes from an output to an input.
//
// No run changes a cache's earlier rows. So to cut one back, or to undo a failed run, is only to set the state's length.
type carry struct {
	translate.Present // with an Axis that is negative only if there is none

	state     *State
	port      translate.Port // the input
	output    int
	fixedRows int // the capacity, if the model declares it
	cache     translate.Cache

	held   buffer // the value, unless the state is empty
	spare  buffer // for an output that cannot be written in place
	saved  buffer // a replaced value as it was before the call
	placed bool   // the running chunk writes to spare
	moved  bool   // the call has set saved
}

// doubled returns the least power of two that is at least n, if there is one.
func doubled(n int) int { return max(n, 1<<bits.Len(uint(max(n, 1)-1))) }

// hasRows reports whether the value is a cache with a row for each token.
func (c *carry) hasRows() bool {
	return c.Growth == translate.Appended || c.Growth == translate.Updated
}

// withSize returns a dense desc with one dim changed.
func withSize(desc tensor.Desc, axis, n int) tensor.Desc {
	if desc.Dim(axis) == n {
		return desc
	}
	dims := make([]int, 0, tensor.MaxRank)
	for i := range desc.Rank() {
		dims = append(dims, desc.Dim(i))
	}
	dims[axis] = n
	return tensor.Dense(desc.DType(), dims...)
}

// datum returns the value as the input of the running chunk.
func (c *carry) datum() translate.Datum {
	s := c.state
	c.placed, c.cache.Axis = false, -1
	switch {
	case c.Growth == translate.Updated:
		c.cache.Desc = withSize(c.cache.Desc, c.Axis, cmp.Or(c.fixedRows, s.capacity))
	case c.Growth == translate.Appended:
		c.cache.Desc = withSize(c.cache.Desc, c.Axis, s.call.start)
		if s.call.understood {
			c.cache.Axis = c.Axis
		}
	case s.call.start > 0 && c.cache.Desc != c.held.desc():
		c.cache.Desc = c.held.desc().WithDType(cmp.Or(c.port.DType, c.held.desc().DType()))
	}
	return translate.Datum{Cache: &c.cache}
}

// fetch implements translate.Cache.Fetch.
func (c *carry) fetch(t tensor.DType, roomy bool) (*godnn.Memory, error) {
	s, want := c.state, c.cache.Desc
	if roomy {
		want = withSize(want, c.Axis, s.capacity)
	}
	if t != want.DType() {
		want = want.WithDType(t)
	}
	if want == c.held.desc() && (s.call.start > 0 || c.hasRows()) {
		return c.held.view, nil
	}
	if err := c.move(want); err != nil {
		return nil, fmt.Errorf("%q as %v: %w", c.port.Name, want, err)
	}
	return c.held.view, nil
}

// move puts the value in memory of another capacity or type. An empty state gets zeros.
func (c *carry) move(to tensor.Desc) (err error) {
	engine, isEmpty := c.state.model.engine, c.state.call.start == 0
	stream, err := engine.NewStream()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stream.Close()) }()
	target := &c.spare
	if isEmpty {
		target = &c.held
	}
	isZero, err := target.arrange(engine, to, to.Size())
	if err != nil {
		return err
	}
	// A graph may multiply the rows to spare of an Updated cache by 0, so they must be finite.
	if !isZero && (c.Growth == translate.Updated || isEmpty && c.Growth != translate.Appended) {
		err = stream.Fill(target.view, 0)
	}
	if err == nil && !isEmpty {
		err = copyCommon(stream, target.view, c.held.view)
	}
	if err = errors.Join(err, stream.Wait(context.Background())); err != nil || isEmpty {
		return err
	}
	c.held, c.spare = c.spare, c.held
	return c.spare.free()
}

// copyCommon copies the elements whose indices both tensors have.
func copyCommon(stream *godnn.Stream, dst, src *godnn.Memory) error {
	dims := dst.Desc().Dims()
	for axis := range dims {
		dims[axis] = min(dims[axis], src.Desc().Dim(axis))
	}
	origin := make([]int, len(dims))
	to, errTo := dst.View(dst.Desc().Sub(origin, dims))
	from, errFrom := src.View(src.Desc().Sub(origin, dims))
	if err := errors.Join(errTo, errFrom); err != nil {
		return err
	}
	return stream.Reorder(to, from)
}

// place returns the memory that the running chunk writes the output to.
func (c *carry) place(desc tensor.Desc) (*godnn.Memory, error) {
	s, room := c.state, desc.Size()
	if c.hasRows() && desc == c.held.desc() && desc.Dim(c.Axis) >= s.call.stop {
		return c.held.view, nil
	}
	if c.hasRows() {
		want := withSize(c.cache.Desc, c.Axis, s.call.stop)
		if desc != want {
			return nil, errs.Invalid("after %d tokens, output %q should be %v, but it is %v",
				s.call.stop, s.model.program.Outputs[c.output].Name, want, desc)
		}
		room = doubled(room)
	}
	c.placed = true
	_, err := c.spare.arrange(s.model.engine, desc, room)
	return c.spare.view, err
}

// adopt makes the output of a chunk that has run the value.
func (c *carry) adopt() {
	switch {
	case !c.placed:
	case c.Growth == translate.Replaced && !c.moved:
		c.saved, c.held, c.spare, c.moved = c.held, c.spare, buffer{}, true
	case c.Growth == translate.Computed:
		_ = c.held.free() // that of an earlier sequence
		c.held, c.spare = c.spare, buffer{}
	default:
		c.held, c.spare = c.spare, c.held
	}
}

// settle ends a call, and undoes it unless it succeeded.
func (c *carry) settle(succeeded bool) {
	if !c.moved {
		return
	}
	if !succeeded {
		c.held, c.saved = c.saved, c.held
	}
	_ = c.spare.free() // the outcome of the call is settled, and a failure to free changes nothing in it
	c.spare, c.saved, c.moved = c.saved, buffer{}, false
}
