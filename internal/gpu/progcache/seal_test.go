package progcache

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"runtime/metrics"
	"testing"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/testing/testenv"
)

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

const sampleDevice = "a device"

func sampleBlob() (blob, body []byte) {
	kernels := []kernelParams{{"seven", []cl.Param{{Type: "uchar*"}}}}
	blob = testenv.Must(seal(sampleDevice, entry{Options: "-w", Binary: []byte("code"), Kernels: kernels}, entry{Key: key{1}}))
	return blob, blob[len(magic)+sha256.Size:]
}

// unsealCheaply reads data as a blob, and as the body of a blob whose checksum is right.
func unsealCheaply(t *testing.T, data []byte) {
	before := allocated()
	for _, blob := range [][]byte{data, frame(data)} {
		if _, err := unseal(sampleDevice, blob); err != nil && !errors.Is(err, errs.ErrInvalid) {
			t.Errorf("an error of no kind: %v", err)
		}
	}
	if spent := allocated() - before; spent > 64<<20+1024*uint64(len(data)) {
		t.Errorf("%d bytes took %d bytes of memory", len(data), spent)
	}
}

func TestNoCountInABlobIsTrusted(t *testing.T) {
	const fourMillion = "\xfd\x40\x00\x00" // as gob writes it
	_, body := sampleBlob()
	for at := range body {
		damaged := bytes.Clone(body)
		copy(damaged[at:], fourMillion)
		unsealCheaply(t, damaged)
	}
}

func FuzzUnseal(f *testing.F) {
	blob, body := sampleBlob()
	f.Add(blob)
	f.Add(body)
	f.Fuzz(unsealCheaply)
}
