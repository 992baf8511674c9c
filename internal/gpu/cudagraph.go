package gpu

import (
	"errors"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/internal/gpu/cl"
	"github.com/godnn/godnn/internal/gpu/cuda"
	"github.com/godnn/godnn/internal/gpu/progcache"
)

// cudaDriver is the sideDriver of NVIDIA's GPUs. Its recordings are CUDA graphs of the PTX that OpenCL built.
type cudaDriver struct {
	device  cuda.Device
	context cl.Context

	started  sync.Once
	primary  cuda.Context
	startErr error

	mu      sync.Mutex
	modules map[*progcache.Program]*module
	// Lanes keep a bad index on the host, where it takes no transfer to read.
	pages   []cuda.HostMemory
	records []*indexRecord // that no lane has
}

// A module is a program in CUDA, for as long as recordings use it.
type module struct {
	program *progcache.Program
	load    func() (*cuda.Kernel, error)
	users   int
}

// openSide returns nil for a device without a side driver.
func (e *Engine) openSide() (*side, error) {
	if e.device.VendorID != cl.VendorNVIDIA || !e.device.Has(cl.ImportsMemory) || os.Getenv("GODNN_REPLAY") == "off" {
		return nil, nil
	}
	device, err := cuda.FindDevice(e.device.UUID)
	if err != nil {
		return nil, err
	}
	d := &cudaDriver{device: device, context: e.context, modules: map[*progcache.Program]*module{}}
	return &side{sideDriver: d}, nil
}

func (d *cudaDriver) granule() int { return d.device.Granule }

// share leaves out clEnqueueAcquireExternalMemObjectsKHR. The two drivers map the same pages, and a stream orders their
// work on the host.
func (d *cudaDriver) share(bytes int) (mem cl.Buffer, address uintptr, free func(), err error) {
	block, err := d.device.Share(ints.RoundUp(bytes, d.granule()), func(fd int) (err error) {
		mem, err = d.context.Import(fd, int64(bytes))
		return err
	})
	return mem, block.Address, block.Free, err
}

func (d *cudaDriver) newLane() (lane, error) {
	if d.started.Do(func() { d.primary, d.startErr = d.device.Retain() }); d.startErr != nil {
		return nil, d.startErr
	}
	record, err := d.takeRecord()
	if err != nil {
		return nil, err
	}
	stream, err := d.primary.NewStream()
	return cudaLane{stream, d, record}, err
}

func (d *cudaDriver) takeRecord() (*indexRecord, error) {
	const pageBytes = 4096
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.records) == 0 {
		page, err := d.primary.AllocHost(pageBytes)
		if err != nil {
			return nil, err
		}
		d.pages = append(d.pages, page)
		for bytes := range slices.Chunk(page.Bytes, len(indexRecord{})) {
			d.records = append(d.records, (*indexRecord)(bytes))
		}
	}
	record := d.records[len(d.records)-1]
	d.records, *record = d.records[:len(d.records)-1], indexRecord{}
	return record, nil
}

func (d *cudaDriver) close() {
	if d.started.Do(func() { d.startErr = errEngineClosed }); d.startErr == nil {
		for _, page := range d.pages {
			page.Free()
		}
		d.primary.Release()
	}
}

var registerLimit = regexp.MustCompile(`-cl-nv-maxrregcount=(\d+)`)

// useModule returns the module of a step, which the caller drops. It may have yet to be loaded.
func (d *cudaDriver) useModule(s *step) *module {
	d.mu.Lock()
	defer d.mu.Unlock()
	m := d.modules[s.function.program]
	if m == nil {
		m = &module{program: s.function.program}
		m.load = sync.OnceValues(func() (*cuda.Kernel, error) {
			var ptx []byte
			err := s.function.Use(func(_ *cl.Kernel, p *progcache.Program) (err error) {
				ptx, err = p.Binary()
				return err
			})
			if err != nil {
				return nil, err
			}
			registers := 0
			if match := registerLimit.FindStringSubmatch(s.launch.Program.Options); match != nil {
				registers, _ = strconv.Atoi(match[1])
			}
			return d.primary.Load(ptx, s.launch.Entry, registers)
		})
		d.modules[m.program] = m
	}
	m.users++
	return m
}

func (d *cudaDriver) dropModule(m *module) {
	d.mu.Lock()
	m.users--
	isLast := m.users == 0
	if isLast {
		delete(d.modules, m.program)
	}
	d.mu.Unlock()
	if isLast {
		if kernel, err := m.load(); err == nil {
			kernel.Close()
		}
	}
}

type cudaLane struct {
	*cuda.Stream
	driver   *cudaDriver
	badIndex *indexRecord
}

func (l cudaLane) badIndexAddress() uintptr { return uintptr(unsafe.Pointer(l.badIndex)) }

func (l cudaLane) takeBadIndex() (record indexRecord) {
	record, *l.badIndex = *l.badIndex, record
	return record
}

// Close implements lane.
func (l cudaLane) Close() {
	l.Stream.Close()
	l.driver.mu.Lock()
	defer l.driver.mu.Unlock()
	l.driver.records = append(l.driver.records, l.badIndex)
}

// cudaGraph implements recording.
type cudaGraph struct {
	cudaLane
	graph   *cuda.Graph
	modules []*module // by launch
	args    []uint64  // which the graph points to
	ends    []int     // of each launch's arguments
}

func (l cudaLane) record(steps []heldStep, args []uint64) (recording, error) {
	if slices.ContainsFunc(steps, func(s heldStep) bool { return s.launch.Global[1]*s.launch.Global[2] != 1 }) {
		return nil, errors.New("a range has more than one dimension")
	}
	g := &cudaGraph{cudaLane: l, args: slices.Clone(args)}
	launches := make([]cuda.Launch, len(steps))
	var loads errgroup.Group
	loads.SetLimit(runtime.GOMAXPROCS(0))
	end := 0
	for i, s := range steps {
		m, launch := l.driver.useModule(s.step), &launches[i]
		launch.Groups, launch.GroupSize, launch.Waits = s.launch.Global[0]/s.launch.Local[0], s.launch.Local[0], s.waits
		for _, arg := range s.launch.Args {
			if arg.Value != nil {
				launch.Args = append(launch.Args, unsafe.Pointer(&arg.Value[0]))
			} else {
				launch.Args, end = append(launch.Args, unsafe.Pointer(&g.args[end]), unsafe.Pointer(&g.args[end+1])), end+2
			}
		}
		if !slices.Contains(g.modules, m) {
			loads.Go(func() (err error) { _, err = m.load(); return err })
		}
		g.modules, g.ends = append(g.modules, m), append(g.ends, end)
	}
	err := loads.Wait()
	if err == nil {
		for i, m := range g.modules {
			launches[i].Kernel, _ = m.load()
		}
		g.graph, err = l.driver.primary.NewGraph(launches)
	}
	if err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

func (g *cudaGraph) run(args []uint64) error {
	start := 0
	for i, end := range g.ends {
		if !slices.Equal(g.args[start:end], args[start:end]) {
			copy(g.args[start:end], args[start:end])
			if err := g.graph.Update(i); err != nil {
				return err
			}
		}
		start = end
	}
	return g.Run(g.graph)
}

func (g *cudaGraph) close() {
	if g.graph != nil {
		g.graph.Close()
	}
	for _, m := range g.modules {
		g.driver.dropModule(m)
	}
}
