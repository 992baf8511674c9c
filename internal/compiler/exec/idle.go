package exec

import (
	"errors"
	"time"
)

// Working memory goes back once no run has needed half of it for a while, whether the runs have stopped or shrunk.
// Touching fresh pages again costs a run far less than computing what fills them.
const (
	idleTime   = 2 * time.Second
	leastWorth = 1 << 20 // bytes
)

func (c *runContext) heldBytes() int { return c.arena.Size() + c.staging.Size() }

// noteUse records what a run has needed of its context's memory.
func (r *run) noteUse(ownArenas bool) {
	held, needed := r.heldBytes(), 0
	if held < leastWorth {
		return
	}
	if ownArenas {
		needed = r.ArenaBytes()
	}
	for _, size := range r.stagedSizes {
		needed += size
	}
	if 2*needed > held {
		r.lastNeeded = time.Now()
	}
}

// trim frees the context's memory if it is idle, and reports whether any is left that is worth watching.
func (c *runContext) trim() (watch bool) {
	if c.heldBytes() < leastWorth {
		return false
	}
	if time.Since(c.lastNeeded) < idleTime {
		return true
	}
	c.plan, c.arenas, c.launches, c.relocations = nil, nil, nil, nil
	c.trimErr = errors.Join(c.trimErr, c.arena.Close(), c.staging.Close())
	return false
}

// watch has the idle contexts trimmed later. The caller holds mu.
func (p *contextPool) watch() {
	if p.timer == nil {
		p.timer = time.AfterFunc(idleTime/2, p.trimIdle)
	}
}

func (p *contextPool) trimIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = nil
	for _, c := range p.idle {
		if c.trim() {
			p.watch()
		}
	}
}
