package portable

import (
	"unsafe"

	"github.com/godnn/godnn/internal/cpu/sched"
	"github.com/godnn/godnn/internal/kernel"
	"github.com/godnn/godnn/internal/kernel/expr"
)

const (
	// maxLanes is the number of points that a program computes at once.
	maxLanes = 128
	maxAxes  = 48
)

// register is the place of a value's lanes in a machine. A Bool is held as an Int of 0 or 1.
type register int

const registerBytes = 8 * maxLanes

// machine is the state of one thread. It lies in private memory, followed by the registers.
type machine struct {
	point  [maxAxes]int // of lane 0
	lo, hi int          // the lanes that take part
}

// active returns the lanes of a register that take part.
func active[T number](m *machine, r register) []T {
	return (*[maxLanes]T)(unsafe.Add(unsafe.Pointer(m), r))[m.lo:m.hi]
}

type step func(w *sched.Worker, m *machine)

// program is a list of steps, each of which works on all active lanes.
type program []step

// Run runs the steps.
func (p program) Run(w *sched.Worker, m *machine) {
	for _, s := range p {
		s(w, m)
	}
}

// compiler turns values into programs that share one machine, and whose lanes lie along one axis.
type compiler struct {
	views     []kernel.View
	axis      int
	registers int
	pinned    map[expr.Value]register
	setup     program
	err       error
	// sharesBytes says that a program stores elements of less than a byte.
	sharesBytes bool
}

// newCompiler returns a compiler for lanes along an axis. With a negative axis only lane 0 may be active.
func newCompiler(views []kernel.View, axis int) *compiler {
	return &compiler{views: views, axis: axis, pinned: map[expr.Value]register{}}
}

// Err reports the first thing that could not be compiled.
func (c *compiler) Err() error { return c.err }

// Bytes returns the size of the machine and its registers.
func (c *compiler) Bytes() int { return (c.registers + 1) * registerBytes }

// Start returns the machine at some private memory, at the origin and with its constants loaded.
func (c *compiler) Start(w *sched.Worker, at unsafe.Pointer, lanes int) *machine {
	m := (*machine)(at)
	*m = machine{hi: min(lanes, maxLanes)}
	c.setup.Run(w, m)
	return m
}

func (c *compiler) newRegister() register {
	c.registers++
	return register(c.registers * registerBytes)
}

// Pin returns the register in which programs expect to find a value, such as the result of a fold.
func (c *compiler) Pin(v expr.Value) register {
	r, ok := c.pinned[v]
	if !ok {
		r = c.newRegister()
		c.pinned[v] = r
		if v.Op() == expr.OpConst {
			c.setup = append(c.setup, kindOf(v.Type()).fill(r, v))
		}
	}
	return r
}

// Compile returns a program, and the registers in which it leaves the outputs.
func (c *compiler) Compile(outputs ...expr.Value) (program, []register) {
	order := expr.Schedule(outputs...)
	uses := map[expr.Value]int{}
	for _, v := range order {
		for _, arg := range v.Args() {
			uses[arg]++
		}
	}
	for _, v := range outputs {
		uses[v]++
	}
	var steps program
	var free []register
	where := map[expr.Value]register{}
	for _, v := range order {
		if v.Op() == expr.OpConst || v.Op() == expr.OpFold {
			where[v], uses[v] = c.Pin(v), -1
			continue
		}
		if len(free) == 0 {
			free = append(free, c.newRegister())
		}
		where[v], free = free[len(free)-1], free[:len(free)-1]
		var args [3]register
		for i, arg := range v.Args() {
			args[i] = where[arg]
			if uses[arg]--; uses[arg] == 0 {
				free = append(free, where[arg])
			}
		}
		steps = append(steps, c.step(v, where[v], args))
	}
	results := make([]register, len(outputs))
	for i, v := range outputs {
		results[i] = where[v]
	}
	return steps, results
}

func (c *compiler) step(v expr.Value, dst register, args [3]register) step {
	switch v.Op() {
	case expr.OpInput:
		return c.load(c.views[v.Index()], dst)
	case expr.OpGather:
		return c.gather(c.views[v.Index()], dst, args[0], v.Args()[0].Type())
	case expr.OpSelect:
		return kindOf(v.Type()).apply(v.Op(), dst, args)
	case expr.OpConvert:
		return kindOf(v.Args()[0].Type()).convert(v.Type(), dst, args[0])
	default:
		return kindOf(v.Args()[0].Type()).apply(v.Op(), dst, args)
	}
}

// Stores returns a program that computes all values, and then writes them. Scatter and badIndex are those of a
// [kernel.Loop], and may be zero.
func (c *compiler) Stores(stores []kernel.Store, scatter, badIndex expr.Value) program {
	values := make([]expr.Value, len(stores), len(stores)+2)
	for i, s := range stores {
		values[i] = storable(s.Value, c.views[s.View].Type)
	}
	program, results := c.Compile(append(values, badIndex, scatter)...)
	for i, s := range stores {
		v := c.views[s.View]
		if scatter.IsZero() {
			program = append(program, c.moving(v, results[i], c.storer(v)))
		} else {
			program = append(program, c.indexed(v, results[i], c.storer(v), results[len(stores)+1], scatter.Type()))
		}
	}
	if !badIndex.IsZero() {
		program = append(program, func(w *sched.Worker, m *machine) {
			for _, bad := range active[int32](m, results[len(stores)]) {
				if bad != 0 {
					w.BadIndex.Store(true)
				}
			}
		})
	}
	return program
}
