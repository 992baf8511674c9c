// Package intern keeps one shared copy of each value, so that equal values compare as equal pointers.
// Unlike package unique, it gives the pointer, and so reading one field does not copy the whole value.
package intern

import (
	"runtime"
	"sync"
	"weak"
)

// Table holds the shared values that are still in use. The zero Table is empty and ready.
type Table[T comparable] struct {
	mu     sync.Mutex
	values map[T]weak.Pointer[T]
}

// Get returns the shared copy of value, which must not be changed.
func (t *Table[T]) Get(value T) *T {
	t.mu.Lock()
	defer t.mu.Unlock()
	if shared := t.values[value].Value(); shared != nil {
		return shared
	}
	if t.values == nil {
		t.values = map[T]weak.Pointer[T]{}
	}
	shared := new(value)
	t.values[value] = weak.Make(shared)
	runtime.AddCleanup(shared, t.forget, value)
	return shared
}

func (t *Table[T]) forget(value T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// The value may have been asked for again since its old copy died.
	if t.values[value].Value() == nil {
		delete(t.values, value)
	}
}
