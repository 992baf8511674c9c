package intern

import (
	"runtime"
	"strconv"
	"sync"
	"testing"
)

type named struct {
	name   string
	number int
}

func numbered(i int) named { return named{strconv.Itoa(i), i} }

func TestValuesInUseStaySharedWhileOthersAreDropped(t *testing.T) {
	const held, rounds, perRound = 100, 20, 2000
	var table Table[named]
	var shared []*named
	for i := range held {
		shared = append(shared, table.Get(numbered(i)))
	}
	for round := range rounds {
		for i := range perRound {
			value := numbered(held + round*perRound + i)
			if got := *table.Get(value); got != value {
				t.Fatalf("got %v for %v", got, value)
			}
		}
		runtime.GC()
	}
	for i, want := range shared {
		if table.Get(numbered(i)) != want {
			t.Errorf("value %d has a second copy", i)
		}
	}
	if entries := len(table.byHash); entries > 4*perRound {
		t.Errorf("the table has %d entries, though %d values are in use", entries, held)
	}
}

func TestConcurrentCallersGetOneCopy(t *testing.T) {
	var table Table[named]
	var results [4][3000]*named
	var callers sync.WaitGroup
	for caller := range results {
		callers.Go(func() {
			for i := range results[caller] {
				results[caller][i] = table.Get(numbered(i))
			}
		})
	}
	callers.Wait()
	for caller := range results {
		if results[caller] != results[0] {
			t.Errorf("caller %d got other copies than caller 0", caller)
		}
	}
}
