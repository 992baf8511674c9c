package progcache

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/gpu/cl"
)

// magic starts every file and blob. Its number changes with the format.
const magic = "godnn OpenCL programs 2\n"

// An entry is what is kept of a built program.
type entry struct {
	Key     key
	Options string
	Binary  []byte
	Kernels []kernelParams // not a map, for which gob allocates whatever size the data claims
}

// kernelParams is what drivers forget in a binary.
type kernelParams struct {
	Name   string
	Params []cl.Param
}

// An archive is the content of a file or a blob.
type archive struct {
	Device  string
	Entries []entry
}

// seal encodes entries behind the magic and a checksum.
func seal(device string, entries ...entry) ([]byte, error) {
	var body bytes.Buffer
	if err := gob.NewEncoder(&body).Encode(archive{device, entries}); err != nil {
		return nil, err
	}
	return frame(body.Bytes()), nil
}

func frame(body []byte) []byte {
	sum := sha256.Sum256(body)
	return bytes.Join([][]byte{[]byte(magic), sum[:], body}, nil)
}

// unseal reads no length before the checksum has matched, and gives a driver nothing that was built for another.
func unseal(device string, data []byte) ([]entry, error) {
	data, ok := bytes.CutPrefix(data, []byte(magic))
	if !ok {
		return nil, errs.Invalid("this is not a cache blob, or not of this version of godnn")
	}
	if len(data) < sha256.Size || sha256.Sum256(data[sha256.Size:]) != [sha256.Size]byte(data) {
		return nil, errs.Invalid("the cache blob is damaged: its checksum does not match")
	}
	var a archive
	if err := gob.NewDecoder(bytes.NewReader(data[sha256.Size:])).Decode(&a); err != nil {
		return nil, errs.Invalid("the cache blob is damaged: %w", err)
	}
	if a.Device != device {
		return nil, errs.Invalid("the cache blob is for %s, not %s", a.Device, device)
	}
	return a.Entries, nil
}
