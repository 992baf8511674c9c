package vec

import (
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/godnn/godnn/internal/cpu/jit"
)

// sharedFunctions bounds the code that is kept for reuse. Code that drops out lives on in the kernels that have it.
const sharedFunctions = 1024

type sharedKey struct {
	isa ISA
	key string
}

var shared, _ = lru.New[sharedKey, *jit.Code](sharedFunctions) // only a size below 1 fails

// Shared generates a function and makes it executable, unless it is in the cache.
// The key must name the generator and hold everything that it reads.
func Shared(isa ISA, key []byte, generate func(Builder)) (*jit.Code, error) {
	var code *jit.Code
	err := SharedAll(isa, []Request{{key, generate, &code}})
	return code, err
}

// Request is what [Shared] takes, and where its result is to go.
type Request struct {
	Key      []byte
	Generate func(Builder)
	Code     **jit.Code
}

// SharedAll is [Shared] for several functions. The new ones share their pages, and the system call that seals them.
func SharedAll(isa ISA, requests []Request) error {
	const alignment = 64
	buffer := images.Get().(*[]byte)
	defer images.Put(buffer)
	image, starts := (*buffer)[:0], make([]int, len(requests))
	for i, r := range requests {
		*r.Code, _ = shared.Get(sharedKey{isa, string(r.Key)})
		if *r.Code != nil {
			continue
		}
		image = append(image, make([]byte, -len(image)&(alignment-1))...)
		starts[i] = len(image)
		var err error
		if image, err = isa.Append(image, r.Generate); err != nil {
			return err
		}
	}
	*buffer = image
	if len(image) == 0 {
		return nil
	}
	whole, err := jit.Install(image)
	for i, r := range requests {
		if err == nil && *r.Code == nil {
			*r.Code = whole.At(starts[i])
			shared.Add(sharedKey{isa, string(r.Key)}, *r.Code)
		}
	}
	return err
}

// images is memory that one build passes on to the next.
var images = sync.Pool{New: func() any { return new([]byte) }}

// DumpVariable is the environment variable that names a folder to get a copy of each function, named by its hash.
const DumpVariable = "GODNN_JIT_DUMP"

// Forget empties the cache of [Shared], so that what follows pays for all its code.
func Forget() { shared.Purge() }
