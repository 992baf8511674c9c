package plan

import (
	"slices"

	"github.com/godnn/godnn/internal/primitive"
)

// layOutArena gives each arena buffer the lowest offset that is free while it lives, and returns the arena's size.
// Low offsets are the ones that a cache is likeliest to hold.
func layOutArena(steps []*step) int {
	var buffers, used []*buffer
	for i, s := range steps {
		used = s.appendBuffers(used[:0])
		for _, b := range used {
			if b.storage != inArena {
				continue
			}
			if !b.isUsed {
				b.isUsed, b.first, buffers = true, i, append(buffers, b)
			}
			if b.last = i; b.hoisted && !s.hoisted {
				b.last = len(steps) // the next run needs it too
			}
		}
	}
	size := 0
	var live []*buffer // by offset
	for _, b := range buffers {
		live = slices.DeleteFunc(live, func(other *buffer) bool { return other.last < b.first })
		at := 0
		for ; at < len(live) && live[at].offset < b.offset+b.size; at++ {
			b.offset = primitive.Align(live[at].offset + live[at].size)
		}
		live, size = slices.Insert(live, at, b), max(size, b.offset+b.size)
	}
	return size
}
