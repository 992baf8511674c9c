package vec

import (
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

// Shared is [Build] with a cache. The key must name the generator and hold everything that it reads.
func Shared(isa ISA, key []byte, generate func(Builder)) (*jit.Code, error) {
	k := sharedKey{isa, string(key)}
	if code, ok := shared.Get(k); ok {
		return code, nil
	}
	code, err := Build(isa, generate)
	if err == nil {
		shared.Add(k, code)
	}
	return code, err
}

// Forget empties the cache of [Shared], so that what follows pays for all its code.
func Forget() { shared.Purge() }
