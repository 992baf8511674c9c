package primitive

import (
	"fmt"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/godnn/godnn/internal/engine/backend"
	"github.com/godnn/godnn/internal/lower"
	"github.com/godnn/godnn/internal/lower/opfield"
	"github.com/godnn/godnn/op"
)

// Cache keeps the primitives of one engine that were used last. It is safe for concurrent use.
type Cache struct {
	engine  backend.Engine
	entries *lru.Cache[string, *entry] // nil if nothing is kept
}

type entry struct {
	build func() (*Primitive, error)
	// A key holds the addresses of interned descriptors, which stay taken while they are held here.
	op op.Op
}

// NewCache returns a cache of up to capacity primitives.
func NewCache(engine backend.Engine, capacity int) *Cache {
	if capacity < 1 {
		return &Cache{engine: engine}
	}
	entries, _ := lru.New[string, *entry](capacity) // it fails only for a capacity below 1
	return &Cache{engine, entries}
}

// Get returns the primitive for an operation, and whether it was there. Concurrent calls build it once.
func (c *Cache) Get(o op.Op) (p *Primitive, hit bool, err error) {
	build := func() (*Primitive, error) { return New(c.engine, o, lower.Epilogue{}) }
	if c.entries == nil {
		p, err = build()
		return p, false, err
	}
	// The caller may go on to change the slices and maps that hold descriptors.
	e := &entry{build: sync.OnceValues(build), op: opfield.Clone(o)}
	key := fmt.Sprintf("%#v", o)
	if earlier, found, _ := c.entries.PeekOrAdd(key, e); found {
		c.entries.Get(key)
		e, hit = earlier, true
	}
	if p, err = e.build(); err != nil {
		c.entries.Remove(key)
	}
	return p, hit, err
}
