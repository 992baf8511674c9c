package jit

import (
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/godnn/godnn/internal/cpu/asm/x86"
)

type countArgs struct{ n, sum, spill int64 }

// counter sums 1..n at the far end of the spill area, after ruining every register that it may.
func counter(tb testing.TB) []byte {
	tb.Helper()
	var a x86.Assembler
	for r := x86.RAX; r <= x86.R15; r++ {
		if r != x86.RSP && r != x86.RBP && r != x86.RDI {
			a.Emit(x86.Mov, x86.Reg(r), x86.Imm(-1))
		}
	}
	n, sum, loop := x86.Reg(x86.RAX), x86.Mem(x86.RBP, SpillBytes-8), a.NewLabel()
	a.Emit(x86.Mov, n, x86.Mem(x86.RDI, 0))
	a.Emit(x86.Mov, sum, x86.Imm(0))
	a.Bind(loop)
	a.Emit(x86.Add, sum, n)
	a.Emit(x86.Sub, n, x86.Imm(1))
	a.Jump(x86.Greater, loop)
	a.Emit(x86.Mov, n, sum)
	a.Emit(x86.Mov, x86.Mem(x86.RDI, 8), n)
	a.Emit(x86.Mov, x86.Mem(x86.RDI, 16), x86.Reg(x86.RBP))
	a.Emit(x86.Ret)
	code, err := a.Finish()
	if err != nil {
		tb.Fatal(err)
	}
	return code
}

func install(tb testing.TB, machineCode []byte) *Code {
	tb.Helper()
	if err := Probe(); err != nil {
		tb.Skip(err)
	}
	code, err := Install(machineCode)
	if err != nil {
		tb.Fatal(err)
	}
	return code
}

func TestCallSurvivesProfilerAndCollector(t *testing.T) {
	code := install(t, counter(t))
	if pprof.StartCPUProfile(io.Discard) == nil {
		defer pprof.StopCPUProfile()
	}
	for range 50 {
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() { // a new goroutine, so that its stack moves on the way in
				for range 10 {
					args := countArgs{n: 50_000}
					code.Call(unsafe.Pointer(&args))
					if args.sum != 50_000*50_001/2 || args.spill%64 != 0 {
						t.Errorf("got %+v", args)
					}
				}
			})
		}
		runtime.GC()
		group.Wait()
	}
}

func TestCallDoesNotAllocate(t *testing.T) {
	code := install(t, counter(t))
	if n := testing.AllocsPerRun(10, func() { code.Call(unsafe.Pointer(&countArgs{n: 1})) }); n != 0 {
		t.Errorf("%v allocations per call", n)
	}
}

func TestNoPageIsWritableAndExecutable(t *testing.T) {
	code := install(t, counter(t))
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		t.Skip(err)
	}
	if line := regexp.MustCompile(`(?m)^\S+ rwx.*`).Find(maps); line != nil {
		t.Errorf("writable and executable: %s", line)
	}
	runtime.KeepAlive(code)
}

// generatedBytes returns the size of the executable mappings that have no file, as the kernel counts them.
func generatedBytes(t *testing.T) (bytes uint64) {
	t.Helper()
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		t.Skip(err)
	}
	for _, match := range regexp.MustCompile(`(?m)^(\w+)-(\w+) r-xp 0+ 00:00 0 *$`).FindAllStringSubmatch(string(maps), -1) {
		start, _ := strconv.ParseUint(match[1], 16, 64)
		end, _ := strconv.ParseUint(match[2], 16, 64)
		bytes += end - start
	}
	return bytes
}

func TestDroppedCodeIsReleased(t *testing.T) {
	const slack = 512 << 10 // pages wait to be unmapped together
	machineCode, before := counter(t), generatedBytes(t)
	codes := make([]*Code, 1000)
	for i := range codes {
		codes[i] = install(t, machineCode)
	}
	if installed := generatedBytes(t); installed <= before+slack {
		t.Fatalf("%d functions took executable memory from %d bytes to only %d", len(codes), before, installed)
	}
	clear(codes)
	for range 1000 {
		runtime.GC()
		if generatedBytes(t) <= before+slack {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
	t.Errorf("%d bytes are still installed", generatedBytes(t)-before)
}

func BenchmarkInstall(b *testing.B) {
	machineCode := counter(b)
	for b.Loop() {
		install(b, machineCode)
	}
}
