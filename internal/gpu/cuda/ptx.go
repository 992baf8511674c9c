package cuda

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

// A translation is the PTX of an OpenCL program, changed so that CUDA can launch it.
type translation struct {
	ptx         []byte
	sharedBytes int  // of dynamic shared memory, which each launch must ask for
	overlaps    bool // the kernel may start before the one ahead of it has ended
}

var (
	entry  = regexp.MustCompile(`(?m)^(?:\.visible )?\.entry\b`)
	target = regexp.MustCompile(`(?m)^\.target sm_(\d+)`)
	envreg = regexp.MustCompile(`%envreg\d+`)
	shared = regexp.MustCompile(`(?m)^\s*\.shared \.align (\d+) \.b8 ([\w$]+)\[(\d+)\];`)
	// What can reach global memory, or lead to code that does: a label, or one of these instructions.
	access = regexp.MustCompile(`(?m)^\s*(?:[\w$]+:|.*\b(?:(?:ld|ldu|st)\.(?:[^p]|p[^a])|(?:atom|red|cp|tex|suld|sust)\.|` +
		`(?:bra|brx|call|ret|exit|trap)\b))`)
)

// envregs has the meaning of the registers that OpenCL's driver fills and CUDA's does not: the offsets of a range in
// groups and in work items, and its number of groups.
var envregs = map[string]string{"%envreg0": "0", "%envreg3": "0", "%envreg6": "%nctaid.x"}

// These are what AWAIT_INPUTS and LET_NEXT_START, of the generators' prelude, leave in PTX.
const awaitMark, startMark = "// await inputs", "// let the next start"

// translate takes a program of one kernel, whose range has one dimension. A limit of zero is none.
func translate(ptx []byte, registerLimit int) (t translation, err error) {
	ptx = bytes.TrimRight(ptx, "\x00")
	sm := target.FindSubmatch(ptx)
	if sm == nil || len(entry.FindAllIndex(ptx, 2)) != 1 {
		return t, errors.New("the program is not PTX with one kernel")
	}
	t.ptx = envreg.ReplaceAllFunc(ptx, func(name []byte) []byte {
		meaning, ok := envregs[string(name)]
		if !ok {
			err = fmt.Errorf("the program reads %s", name)
		}
		return []byte(meaning)
	})
	t.makeSharedDynamic()
	// The assembler's own option for this has no effect on a kernel that states the size of its groups.
	if registerLimit > 0 && !bytes.Contains(t.ptx, []byte(".maxnreg")) {
		t.ptx = slices.Insert(t.ptx, t.body(), fmt.Appendf(nil, ".maxnreg %d\n", registerLimit)...)
	}
	if version, _ := strconv.Atoi(string(sm[1])); version >= 90 {
		t.overlap()
	}
	return t, err
}

// body returns the place of the kernel's opening brace.
func (t *translation) body() int {
	start := entry.FindIndex(t.ptx)[0]
	return start + bytes.IndexByte(t.ptx[start:], '{')
}

// makeSharedDynamic moves the largest array in shared memory to a launch's own, if CUDA would refuse their total.
func (t *translation) makeSharedDynamic() {
	const staticLimit = 48 << 10
	var largest []int
	total, most := 0, 0
	for _, at := range shared.FindAllSubmatchIndex(t.ptx, -1) {
		size, _ := strconv.Atoi(string(t.ptx[at[6]:at[7]]))
		if total += size; size > most {
			largest, most = at, size
		}
	}
	if total <= staticLimit {
		return
	}
	declaration := shared.Expand(nil, []byte(".extern .shared .align $1 .b8 $2[];\n"), t.ptx, largest)
	t.ptx = slices.Concat(t.ptx[:largest[0]], t.ptx[largest[1]:])
	t.ptx, t.sharedBytes = slices.Insert(t.ptx, entry.FindIndex(t.ptx)[0], declaration...), most
}

// overlap prepares the kernel for programmatic dependent launch. It works out its addresses, and only then waits for the
// kernel before. That one has waited in the same way, so all earlier work has ended too. Then it lets the next one start,
// unless it has its own place for that: to do so sooner fills the device with groups that wait.
func (t *translation) overlap() {
	const start = "griddepcontrol.launch_dependents;"
	await := "griddepcontrol.wait;"
	if !bytes.Contains(t.ptx, []byte(startMark)) {
		await += " " + start
	}
	t.ptx = bytes.ReplaceAll(t.ptx, []byte(startMark), []byte(start))
	// The assembler may move a load that it takes for read-only ahead of the wait.
	t.ptx = bytes.ReplaceAll(t.ptx, []byte("ld.global.nc"), []byte("ld.global"))
	body := t.body() + 1
	if bytes.Contains(t.ptx[body:], []byte(awaitMark)) {
		t.ptx, t.overlaps = bytes.ReplaceAll(t.ptx, []byte(awaitMark), []byte(await)), true
	} else if first := access.FindIndex(t.ptx[body:]); first != nil {
		t.ptx, t.overlaps = slices.Insert(t.ptx, body+first[0], []byte("\n\t"+await+"\n")...), true
	}
}
