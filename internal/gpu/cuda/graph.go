package cuda

import (
	"runtime"
	"unsafe"
)

// Launch is a node of a graph.
type Launch struct {
	Kernel            *Kernel
	Groups, GroupSize int
	// Args has the address of each argument's value. They stay valid as long as the graph, for [Graph.Update].
	Args []unsafe.Pointer
	// Waits keeps it from starting before the launch ahead of it has ended.
	Waits bool
}

// Graph is launches that run one after another, at the cost of one call. It has one user at a time.
type Graph struct {
	context     Context
	graph, exec uintptr
	nodes       []uintptr
	params      []kernelParams
	frame       [3]uintptr
}

// kernelParams is a CUDA_KERNEL_NODE_PARAMS_v2.
type kernelParams struct {
	function    uintptr
	grid, block [3]uint32
	sharedBytes uint32
	args        *unsafe.Pointer
	_           [3]uintptr
}

// edge is a CUgraphEdgeData. The zero edge waits for the end of a kernel.
type edge struct {
	fromPort, toPort, kind byte
	_                      [5]byte
}

// programmatic lets a kernel start once every group of the one before has said that it may.
var programmatic = edge{fromPort: 1, kind: 1}

// NewGraph records launches, with the values that their arguments have now.
func (c Context) NewGraph(launches []Launch) (*Graph, error) {
	g := &Graph{context: c, nodes: make([]uintptr, len(launches)), params: make([]kernelParams, len(launches))}
	err := c.do(func() (err error) {
		if g.graph, err = cuGraphCreate.create(0); err != nil {
			return err
		}
		for i := range launches {
			if err := g.add(launches, i); err != nil {
				return err
			}
		}
		g.exec, err = cuGraphInstantiate.create(g.graph, 0)
		return err
	})
	if err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

func (g *Graph) add(launches []Launch, i int) (err error) {
	l := launches[i]
	g.params[i] = kernelParams{
		function: l.Kernel.function, grid: [3]uint32{uint32(l.Groups), 1, 1}, block: [3]uint32{uint32(l.GroupSize), 1, 1},
		sharedBytes: uint32(l.Kernel.sharedBytes), args: unsafe.SliceData(l.Args),
	}
	g.nodes[i], err = cuGraphAddKernelNode.create(g.graph, 0, 0, uintptr(unsafe.Pointer(&g.params[i])))
	if err != nil || i == 0 {
		return err
	}
	var order edge
	if !l.Waits && l.Kernel.overlaps && launches[i-1].Kernel.overlaps {
		order = programmatic
	}
	return cuGraphAddDependencies.call(g.graph,
		uintptr(unsafe.Pointer(&g.nodes[i-1])), uintptr(unsafe.Pointer(&g.nodes[i])), uintptr(unsafe.Pointer(&order)), 1)
}

// Update reads the arguments of a launch again. Runs that are queued keep the old ones.
func (g *Graph) Update(launch int) error {
	defer runtime.KeepAlive(g)
	g.frame = [...]uintptr{g.exec, g.nodes[launch], uintptr(unsafe.Pointer(&g.params[launch]))}
	return g.context.do(func() error { return cuGraphExecKernelNodeSetParams.invoke(g.frame[:]) })
}

// Run queues a graph.
func (s *Stream) Run(g *Graph) error { return s.call(cuGraphLaunch, g.exec) }

// Close destroys the graph. Its queued runs go on.
func (g *Graph) Close() {
	g.context.destroy(cuGraphExecDestroy, g.exec)
	g.context.destroy(cuGraphDestroy, g.graph)
}
