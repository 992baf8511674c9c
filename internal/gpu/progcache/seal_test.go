package progcache

import (
	"crypto/sha256"
	"errors"
	"runtime/metrics"
	"testing"

	"github.com/godnn/godnn/internal/errs"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/testenv"
)

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// FuzzUnseal reads its data as a blob, and as the body of a blob whose checksum is right.
func FuzzUnseal(f *testing.F) {
	const device = "a device"
	params := map[string][]cl.Param{"seven": {{Type: "uchar*"}}}
	blob := testenv.Must(seal(device, entry{Options: "-w", Binary: []byte("code"), Params: params}, entry{Key: key{1}}))
	f.Add(blob)
	f.Add(blob[len(magic)+sha256.Size:])
	f.Fuzz(func(t *testing.T, data []byte) {
		before := allocated()
		for _, blob := range [][]byte{data, frame(data)} {
			if _, err := unseal(device, blob); err != nil && !errors.Is(err, errs.ErrInvalid) {
				t.Errorf("an error of no kind: %v", err)
			}
		}
		if spent := allocated() - before; spent > 64<<20+1024*uint64(len(data)) {
			t.Errorf("%d bytes took %d bytes of memory", len(data), spent)
		}
	})
}
