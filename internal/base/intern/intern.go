// Package intern keeps one shared copy of each value, so that equal values compare as equal pointers.
// Unlike package unique, it gives the pointer, and so reading one field does not copy the whole value.
package intern

import (
	"hash/maphash"
	"slices"
	"sync"
	"weak"
)

// Table holds the shared values that are still in use. The zero Table is empty and ready.
type Table[T comparable] struct {
	mu sync.Mutex
	// byHash spares each value a second copy as a key, and a cleanup that would need a third.
	byHash  map[uint64][]weak.Pointer[T]
	sweepAt int // the length of byHash at which the values that have gone are dropped
}

var seed = maphash.MakeSeed()

// Get returns the shared copy of value, which must not be changed.
func (t *Table[T]) Get(value T) *T {
	hash := maphash.Comparable(seed, value)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.byHash[hash] {
		if shared := p.Value(); shared != nil && *shared == value {
			return shared
		}
	}
	if len(t.byHash) >= t.sweepAt {
		t.sweep()
	}
	shared := new(value)
	t.byHash[hash] = append(inUse(t.byHash[hash]), weak.Make(shared))
	return shared
}

// sweep drops the values that have gone. It runs when the table has doubled, so each value pays a constant share.
func (t *Table[T]) sweep() {
	const leastGrowth = 1024
	kept := map[uint64][]weak.Pointer[T]{}
	for hash, values := range t.byHash {
		if values = inUse(values); len(values) > 0 {
			kept[hash] = values
		}
	}
	t.byHash, t.sweepAt = kept, 2*len(kept)+leastGrowth
}

func inUse[T any](values []weak.Pointer[T]) []weak.Pointer[T] {
	return slices.DeleteFunc(values, func(p weak.Pointer[T]) bool { return p.Value() == nil })
}
