package testenv

import (
	"bytes"
	"os"
	"testing"
)

// Poison fills fenced memory. It reads as NaN in f16, bf16, f32 and f64, and as -1 in signed integers.
const Poison = 0xFF

// Fenced returns size poisoned bytes that end against a guard page, so that reading or writing past the end
// faults. The start is aligned only as well as size is. When the test ends the memory is freed, and the test
// fails if anything was written before the start.
func Fenced(t testing.TB, size int) []byte {
	t.Helper()
	pages := guardedPages(t, size)
	start := len(pages) - size
	watch(t, pages[:start], "before the start")
	return pages[start:]
}

// FencedStart is the mirror image of [Fenced]: the bytes start right after a guard page.
func FencedStart(t testing.TB, size int) []byte {
	t.Helper()
	pages := guardedPages(t, size)
	watch(t, pages[size:], "past the end")
	return pages[:size:size]
}

// guardedPages returns whole poisoned pages, more than size bytes in all, between two guard pages.
func guardedPages(t testing.TB, size int) []byte {
	t.Helper()
	page := os.Getpagesize()
	end := page + (size/page+1)*page
	region, free, err := reserve(end + page)
	if err != nil {
		t.Fatalf("reserving %d fenced bytes: %v", size, err)
	}
	t.Cleanup(func() {
		if err := free(); err != nil {
			t.Errorf("freeing fenced memory: %v", err)
		}
	})
	pages := region[page:end:end]
	if err := allowAccess(pages); err != nil {
		t.Fatalf("committing %d fenced bytes: %v", size, err)
	}
	for i := range pages {
		pages[i] = Poison
	}
	return pages
}

func watch(t testing.TB, slack []byte, where string) {
	t.Helper()
	t.Cleanup(func() {
		if n := len(slack) - bytes.Count(slack, []byte{Poison}); n > 0 {
			t.Errorf("%d bytes were written %s of fenced memory", n, where)
		}
	})
}
