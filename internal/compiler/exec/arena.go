package exec

import (
	"fmt"
	"slices"

	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/engine/primitive"
)

// layOutArenas places the buffers of the values between inputs and outputs, and returns the size of each arena. There
// is one, unless that would exceed the engine's limit for a buffer.
//
// It is first fit, in the order of first use. A buffer lives from its first step to its last, both included, so a step
// never writes where it reads. Here c takes the bytes of a, and the hoisted h stays for the next run:
//
//	offset ^
//	       |       b b b b
//	       |   a a a   c c c
//	       | h h h h h h h h h
//	       +------------------> step
func layOutArenas(steps []*step, engine backend.Info) (sizes []int) {
	var live [][]*buffer // by arena, and then by offset
	for _, b := range findLifetimes(steps) {
		for b.arena = 0; ; b.arena++ {
			if b.arena == len(live) {
				live, sizes = append(live, nil), append(sizes, 0)
			}
			others := slices.DeleteFunc(live[b.arena], func(other *buffer) bool { return other.last < b.first })
			live[b.arena] = others
			at := b.placeAmong(others)
			// A value that is too large by itself is left for the engine to refuse, which some do not.
			if b.offset == 0 || engine.Holds(b.offset+b.size) {
				live[b.arena], sizes[b.arena] = slices.Insert(others, at, b), max(sizes[b.arena], b.offset+b.size)
				break
			}
		}
	}
	return sizes
}

// findLifetimes returns the buffers that need room in an arena, in the order of their first steps.
func findLifetimes(steps []*step) []*buffer {
	var buffers, used []*buffer
	for i, s := range steps {
		used = s.appendBuffers(used[:0])
		for _, b := range used {
			if b.storage != inArena || b.size == 0 {
				continue
			}
			if !b.isUsed {
				b.isUsed, b.first, buffers = true, i, append(buffers, b)
			}
			b.last = i
			if b.hoisted && !s.hoisted {
				b.last = len(steps) // the next run needs it too
			}
		}
	}
	return buffers
}

// placeAmong gives b the lowest offset that is free, and returns its position among the others. Low offsets are the
// ones that a cache is likeliest to hold.
func (b *buffer) placeAmong(others []*buffer) (at int) {
	for b.offset = 0; at < len(others) && others[at].offset < b.offset+b.size; at++ {
		b.offset = primitive.Align(others[at].offset + others[at].size)
	}
	return at
}

// ArenaError returns the failure to allocate an arena. If one value is too large for the engine, it names the node.
func (p *Plan) ArenaError(arena int, err error) error {
	for _, s := range p.steps {
		for _, b := range s.appendBuffers(nil) {
			if b.isUsed && b.arena == arena && !p.program.engine.Info().Holds(b.size) {
				return nodeError(s.node, err)
			}
		}
	}
	return fmt.Errorf("working memory: %w", err)
}
