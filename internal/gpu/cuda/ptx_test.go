package cuda

import (
	"strings"
	"testing"
	"unsafe"
)

const example = `.version 9.0
.target sm_90, texmode_independent
.entry k(
	.param .u64 .ptr .global .align 1 k_param_0
)
{
	.shared .align 4 .b8 k_$_small[512];
	.shared .align 16 .b8 k_$_large[49152];
	ld.param.u64 %rd1, [k_param_0];
	mov.b32 %r1, %envreg0;
	mov.b32 %r2, %envreg6;
	prefetch.global.L2 [%rd1];
	ld.global.nc.u32 %r3, [%rd1];
	ret;
}
`

func TestTranslate(t *testing.T) {
	const want = `.version 9.0
.target sm_90, texmode_independent
.extern .shared .align 16 .b8 k_$_large[];
.entry k(
	.param .u64 .ptr .global .align 1 k_param_0
)
.maxnreg 64
{
	.shared .align 4 .b8 k_$_small[512];
	ld.param.u64 %rd1, [k_param_0];
	mov.b32 %r1, 0;
	mov.b32 %r2, %nctaid.x;
	prefetch.global.L2 [%rd1];
	griddepcontrol.wait; griddepcontrol.launch_dependents;
	ld.global.u32 %r3, [%rd1];
	ret;
}`
	got, err := translate([]byte(example+"\x00"), 64)
	if err != nil || words(string(got.ptx)) != words(want) || got.sharedBytes != 49152 || !got.overlaps {
		t.Errorf("got %v, %d shared bytes, overlapping %t:\n%s", err, got.sharedBytes, got.overlaps, got.ptx)
	}
}

func words(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestTheWaitPrecedesWhatMayTouchMemory(t *testing.T) {
	for _, line := range []string{
		"$L__BB0_1:", "@%p1 bra $L__BB0_2;", "st.global.u8 [%rd1], %rs1;", "ld.u32 %r1, [%rd1];", "call.uni f;",
		"atom.global.cas.b32 %r1, [%rd1], 0, 1;", "ret;",
		"{ .reg .pred p; setp.ne.b32 p, %r1, 0; @p cp.async.cg.shared.global [%r1], [%rd1], 16; }",
	} {
		got, err := translate([]byte(strings.Replace(example, "prefetch.global.L2 [%rd1];", line, 1)), 0)
		want := "%nctaid.x; griddepcontrol.wait; griddepcontrol.launch_dependents; " + line
		if err != nil || !strings.Contains(words(string(got.ptx)), want) {
			t.Errorf("%s gave %v:\n%s", line, err, got.ptx)
		}
	}
}

func TestAKernelMayPlaceItsWait(t *testing.T) {
	got, err := translate([]byte(strings.Replace(example, "ret;", awaitMark+"\nret;", 1)), 0)
	text := words(string(got.ptx))
	if err != nil || strings.Count(text, ".wait;") != 1 || !strings.Contains(text, "dependents; ret;") {
		t.Errorf("got %v:\n%s", err, got.ptx)
	}
}

func TestAKernelMayPlaceTheStartOfTheNext(t *testing.T) {
	got, err := translate([]byte(strings.Replace(example, "ret;", startMark+"\nret;", 1)), 0)
	const want = "griddepcontrol.wait; ld.global.u32 %r3, [%rd1]; griddepcontrol.launch_dependents; ret;"
	if err != nil || !strings.Contains(words(string(got.ptx)), want) {
		t.Errorf("got %v:\n%s", err, got.ptx)
	}
}

func TestOlderDevicesDoNotOverlap(t *testing.T) {
	got, err := translate([]byte(strings.Replace(example, "sm_90", "sm_86", 1)), 0)
	if err != nil || got.overlaps || strings.Contains(string(got.ptx), "griddepcontrol") {
		t.Errorf("got %v:\n%s", err, got.ptx)
	}
}

func TestWhatCannotBeTranslated(t *testing.T) {
	for _, ptx := range []string{"\x7fELF", example + example, strings.Replace(example, "%envreg6", "%envreg7", 1)} {
		if _, err := translate([]byte(ptx), 0); err == nil {
			t.Errorf("this was accepted:\n%s", ptx)
		}
	}
}

// The numbers are those of cuda.h.
func TestLayouts(t *testing.T) {
	var p kernelParams
	got := [...]uintptr{
		unsafe.Sizeof(p), unsafe.Offsetof(p.sharedBytes), unsafe.Offsetof(p.args), unsafe.Sizeof(edge{}),
		unsafe.Sizeof(allocationProperties{}),
	}
	if want := [...]uintptr{72, 32, 40, 8, 32}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
