package main

import (
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestOnlyCommentsAndNamesMayDiffer(t *testing.T) {
	const source = `int a = b + 1; asm("// wgmma");`
	for other, same := range map[string]bool{
		`int row = b + /* one */ 1; asm("// wgmma"); // a row`: true,
		`int a = a + 1; asm("// wgmma");`:                      false,
		`int a = b + 2; asm("// wgmma");`:                      false,
		`int a = b + 1; asm("// mma");`:                        false,
	} {
		if slices.Equal(numbered(tokenize(source)), numbered(tokenize(other))) != same {
			t.Errorf("%s being the same is not %v", other, same)
		}
	}
}

func TestCompareNamesWhatChanged(t *testing.T) {
	before := fstest.MapFS{"avx2/conv/1.bin": {}, "avx2/pool/2.bin": {}, "sm_90/conv/3.cl": {Data: []byte("int a;")}}
	after := fstest.MapFS{"avx2/conv/1.bin": {}, "avx2/pool/4.bin": {}, "sm_90/conv/3.cl": {Data: []byte("int row;")}}
	var report strings.Builder
	if err := compare(&report, before, after); err == nil || report.String() != "renamed: a to row\nchanged: avx2/pool\n" {
		t.Errorf("the report is %q, with the error %v", &report, err)
	}
	if compare(&report, before, before) != nil || compare(&report, fstest.MapFS{}, fstest.MapFS{}) == nil {
		t.Error("a record must equal itself, unless it is empty")
	}
}
