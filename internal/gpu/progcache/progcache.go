// Package progcache builds OpenCL programs as seldom as it can. It looks for a program among those in use, then in
// the blobs that it was given, then on disk, and only then runs the compiler.
package progcache

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/gpu/cl"
)

// ParamsOption is the build option that makes a program keep its kernels' parameters.
const ParamsOption = "-cl-kernel-arg-info"

// A Spec says how to build a program.
type Spec struct {
	Source  string
	Options string

	// Rewrite, unless nil, edits the built binary, and the result is loaded in its place. Only that is cached,
	// and under the source, which must therefore change whenever the function does.
	Rewrite func(binary []byte) ([]byte, error)
}

type key [sha256.Size]byte

// Stats counts where programs came from.
type Stats struct {
	Compiled int64 // from source
	Loaded   int64 // from a blob or the disk
}

// A Cache holds the programs of one context and device. It is safe for concurrent use.
type Cache struct {
	context          cl.Context
	disk             *Disk
	compiled, loaded atomic.Int64

	mu       sync.Mutex
	programs map[key]*Program
	imported map[key]entry
}

// New returns an empty cache in front of disk, which may be nil.
func New(context cl.Context, disk *Disk) *Cache {
	return &Cache{context: context, disk: disk, programs: map[key]*Program{}, imported: map[key]entry{}}
}

// Stats returns the counts so far.
func (c *Cache) Stats() Stats { return Stats{c.compiled.Load(), c.loaded.Load()} }

// A Program is a built program, shared by all who asked for it.
type Program struct {
	cl.Program
	cache *Cache
	entry entry // has a Binary only if the program was loaded from one

	built sync.Once
	ready atomic.Bool
	err   error
	users int // guarded by cache.mu
}

var readsFiles = regexp.MustCompile(`#\s*include`)

// Get returns the program for s, which the caller releases. Different programs build in parallel.
func (c *Cache) Get(s Spec) (*Program, error) {
	k := sha256.Sum256(fmt.Appendf(nil, "%s %q %t %s",
		c.context.Device().Identity(), s.Options, s.Rewrite != nil, s.Source))
	if readsFiles.MatchString(s.Source) || strings.Contains(s.Options, "-include") {
		// The key cannot tell when those files change.
		_, _ = rand.Read(k[:])
		return c.share(entry{Key: k, Options: s.Options}, func(p *Program) error { return p.compile(s, nil) })
	}
	return c.share(entry{Key: k, Options: s.Options}, func(p *Program) error {
		if e, ok := c.find(p.entry.Key); ok && p.load(e) == nil {
			return nil
		}
		return p.compile(s, c.disk)
	})
}

// Load returns the program in binary, which is either what Program.Blob returned or in the driver's own format.
func (c *Cache) Load(binary []byte, options string) (*Program, error) {
	e := entry{Options: options, Binary: bytes.Clone(binary)}
	if bytes.HasPrefix(binary, []byte(magic)) {
		entries, err := unseal(c.context.Device().Identity(), binary)
		if err != nil {
			return nil, err
		}
		if len(entries) != 1 {
			return nil, errs.Invalid("the blob holds %d programs, not one", len(entries))
		}
		e = entries[0]
	} else {
		e.Key = sha256.Sum256(fmt.Appendf(nil, "binary %q %s", options, binary))
	}
	return c.share(e, func(p *Program) error { return p.load(e) })
}

// share runs build once for all concurrent users of a key. A failure is forgotten when they have all seen it.
func (c *Cache) share(e entry, build func(*Program) error) (*Program, error) {
	c.mu.Lock()
	p := c.programs[e.Key]
	if p == nil {
		p = &Program{cache: c, entry: e}
		c.programs[e.Key] = p
	}
	p.users++
	c.mu.Unlock()

	if p.built.Do(func() { p.err = build(p) }); p.err != nil {
		p.Release()
		return nil, p.err
	}
	p.ready.Store(true)
	return p, nil
}

// Release ends one use of the program. The last frees it.
func (p *Program) Release() {
	c := p.cache
	c.mu.Lock()
	p.users--
	last := p.users == 0
	if last {
		delete(c.programs, p.entry.Key)
	}
	c.mu.Unlock()
	if last {
		p.Program.Release()
	}
}

func (c *Cache) find(k key) (entry, bool) {
	c.mu.Lock()
	e, ok := c.imported[k]
	c.mu.Unlock()
	if ok {
		return e, true
	}
	entries, err := unseal(c.context.Device().Identity(), c.disk.read(k))
	if err != nil || len(entries) != 1 || entries[0].Key != k {
		return entry{}, false
	}
	return entries[0], true
}

func (p *Program) load(e entry) (err error) {
	if p.Program, err = p.cache.context.Load(e.Binary, e.Options); err == nil {
		p.entry.Binary, p.entry.Kernels = e.Binary, e.Kernels
		p.cache.loaded.Add(1)
	}
	return err
}

func (p *Program) compile(s Spec, disk *Disk) (err error) {
	c := p.cache
	if p.Program, err = c.context.Build(s.Source, s.Options); err != nil {
		return err
	}
	c.compiled.Add(1)
	if strings.Contains(s.Options, ParamsOption) {
		if err := p.readParams(); err != nil {
			return err
		}
	}
	if s.Rewrite != nil {
		if err := p.rewrite(s); err != nil {
			return err
		}
	}
	if disk != nil {
		if blob, err := p.Blob(); err == nil {
			disk.write(p.entry.Key, blob)
		}
	}
	return nil
}

func (p *Program) rewrite(s Spec) error {
	binary, err := p.Program.Binary()
	if err != nil {
		return err
	}
	if p.entry.Binary, err = s.Rewrite(binary); err != nil {
		return fmt.Errorf("rewriting the program binary: %w", err)
	}
	p.Program.Release()
	p.Program, err = p.cache.context.Load(p.entry.Binary, s.Options)
	return err
}

func (p *Program) readParams() error {
	names, err := p.KernelNames()
	if err != nil {
		return err
	}
	for _, name := range names {
		kernel, err := p.NewKernel(name)
		if err != nil {
			return err
		}
		params, err := kernel.Params()
		kernel.Release()
		if err != nil {
			return err
		}
		p.entry.Kernels = append(p.entry.Kernels, kernelParams{name, params})
	}
	return nil
}

// Params returns a kernel's parameters, if the program was first built with ParamsOption.
func (p *Program) Params(kernel string) ([]cl.Param, bool) {
	for _, k := range p.entry.Kernels {
		if k.Name == kernel {
			return k.Params, true
		}
	}
	return nil, false
}

// Binary returns the program in the driver's format. The caller must not change it.
func (p *Program) Binary() ([]byte, error) {
	if p.entry.Binary != nil {
		return p.entry.Binary, nil
	}
	return p.Program.Binary()
}

// Blob returns the program in a checked format, for Load or Import.
func (p *Program) Blob() ([]byte, error) { return p.cache.blob(nil, p) }

// Export returns a blob of the programs in use and those imported.
func (c *Cache) Export() ([]byte, error) {
	c.mu.Lock()
	entries := maps.Clone(c.imported)
	var programs []*Program
	for _, p := range c.programs {
		if p.ready.Load() {
			p.users++
			defer p.Release()
			programs = append(programs, p)
		}
	}
	c.mu.Unlock()
	return c.blob(entries, programs...)
}

func (c *Cache) blob(more map[key]entry, programs ...*Program) ([]byte, error) {
	entries := map[key]entry{}
	maps.Copy(entries, more)
	for _, p := range programs {
		binary, err := p.Binary()
		if err != nil {
			return nil, err
		}
		e := p.entry
		e.Binary = binary
		entries[e.Key] = e
	}
	byKey := func(a, b entry) int { return bytes.Compare(a.Key[:], b.Key[:]) }
	return seal(c.context.Device().Identity(), slices.SortedFunc(maps.Values(entries), byKey)...)
}

// Import makes a blob's programs available to Get. It refuses a blob that is damaged or for another device or driver.
func (c *Cache) Import(blob []byte) error {
	entries, err := unseal(c.context.Device().Identity(), blob)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range entries {
		c.imported[e.Key] = e
	}
	return nil
}
