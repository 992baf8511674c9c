package backend

import (
	"errors"

	"github.com/godnn/godnn/internal/base/ints"
)

// Workspace is working memory that grows on demand, in as many buffers as the engine's limit for one makes necessary.
// They are [Owned]. The zero Workspace is empty and ready.
type Workspace struct{ buffers []Owned }

// Carve appends an aligned region for each of some sizes. The regions of earlier calls are then void. After an error,
// it has appended those before the one that failed.
//
// A buffer that has to grow leaves room for more, as long as the whole stays within roomy bytes.
func (w *Workspace) Carve(regions []Region, e Engine, sizes []int, roomy int) ([]Region, error) {
	for _, size := range sizes {
		roomy -= size
	}
	info := e.Info()
	for i := 0; len(sizes) > 0; i++ {
		count, bytes := info.Fit(sizes)
		if i == len(w.buffers) {
			w.buffers = append(w.buffers, Owned{})
		}
		if old := w.buffers[i].Buffer; bytes > 0 && (old == nil || old.Size() < bytes) {
			if err := w.grow(e, i, bytes, roomy); err != nil {
				return regions, err
			}
			roomy -= w.buffers[i].Buffer.Size() - bytes
		}
		next := Region{Buffer: w.buffers[i].Buffer}
		for _, size := range sizes[:count] {
			regions, next = append(regions, next), next.At(ints.RoundUp(size, Alignment))
		}
		sizes = sizes[count:]
	}
	return regions, nil
}

// grow replaces a buffer by one of at least some bytes, and at most spare more.
func (w *Workspace) grow(e Engine, i, bytes, spare int) error {
	if old := w.buffers[i]; old.Buffer != nil {
		w.buffers[i] = Owned{}
		if err := old.Close(); err != nil {
			return err
		}
		if more := old.Buffer.Size() / 2 * 3; bytes < more && more-bytes <= spare && e.Info().Holds(more) {
			if grown, err := Own(e, more); err == nil {
				w.buffers[i] = grown
				return nil
			}
		}
	}
	grown, err := Own(e, bytes)
	if err == nil {
		w.buffers[i] = grown
	}
	return err
}

// Size returns the bytes of all buffers.
func (w *Workspace) Size() (bytes int) {
	for _, b := range w.buffers {
		if b.Buffer != nil {
			bytes += b.Buffer.Size()
		}
	}
	return bytes
}

// Close frees the buffers, and leaves the workspace empty.
func (w *Workspace) Close() (err error) {
	for _, b := range w.buffers {
		if b.Buffer != nil {
			err = errors.Join(err, b.Close())
		}
	}
	w.buffers = nil
	return err
}

// Holds reports whether one buffer may have so many bytes.
func (i Info) Holds(bytes int) bool { return i.MaxBuffer == 0 || bytes <= i.MaxBuffer }

// Fit returns how many of some sizes, at least one, lie in one buffer when each is aligned, and the bytes of that.
func (i Info) Fit(sizes []int) (count, bytes int) {
	for _, size := range sizes {
		end := ints.RoundUp(bytes, Alignment) + size
		if count > 0 && !i.Holds(end) {
			break
		}
		count, bytes = count+1, end
	}
	return count, bytes
}
