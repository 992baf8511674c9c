package tensor_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/godnn/godnn/internal/base/errs"
	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/tensor"
)

func TestTagAliases(t *testing.T) {
	for alias, want := range map[string]string{
		"x": "a", "nc": "ab", "oi": "ab", "io": "ba", "ncw": "abc", "tnc": "abc", "nwc": "acb", "ntc": "bac",
		"ldnc": "abcd", "ldgo": "abcd", "nhwc": "acdb", "ohwi": "acdb", "chwn": "bcda", "hwio": "cdba",
		"goihw": "abcde", "ldigo": "abcde", "ndhwc": "acdeb", "hwigo": "decab", "ldgoi": "abdec", "ldoi": "abdc",
		"nChw16c": "aBcd16b", "OIhw4i16o4i": "ABcd4b16a4b", "axb": "acdb", "aBx8b": "aBc8b", "abx": "a", "xba": "cba",
	} {
		rank := strings.IndexAny(want+"0", "0123456789")
		d := tensor.Tagged(tensor.F32, alias, []int{2, 3, 4, 5, 6}[:rank]...)
		if d.Tag() != want {
			t.Errorf("%s: got %q (%v), want %s", alias, d.Tag(), d.Err(), want)
		}
	}
}

func TestBlockedLayout(t *testing.T) {
	d := tensor.Tagged(tensor.S8, "ABcd4b16a4b", 20, 17, 3, 3)
	if got := d.PaddedDims(); !slices.Equal(got, []int{32, 32, 3, 3}) || d.Size() != 32*32*9 {
		t.Errorf("padded dims %v, size %d", got, d.Size())
	}
	if got, want := d.Offset(18, 6, 1, 2), 2*9*256+5*256+1*64+2*4+2; got != want {
		t.Errorf("offset %d, want %d", got, want)
	}
	sums := d.WithSums(1)
	if sums.Size() != d.Size()+4*20*9 || sums.Sums().Offset() != d.Size()/4 || sums.Equal(d) {
		t.Errorf("%v has size %d and sums %v", sums, sums.Size(), sums.Sums())
	}
}

func TestBadDescsNameTheCause(t *testing.T) {
	blocked := tensor.Tagged(tensor.F32, "aBc8b", 2, 20, 4)
	for want, d := range map[string]tensor.Desc{
		"overflow":            tensor.Dense(tensor.F32, 1<<40, 1<<40, 0),
		"above the limit":     tensor.Any(tensor.F32, make([]int, 13)...),
		"not a data type":     tensor.Dense(0, 1),
		"once":                tensor.Tagged(tensor.F32, "abb", 1, 2, 3),
		"no block for B":      tensor.Tagged(tensor.F32, "aB", 1, 2),
		"not a capital":       tensor.Tagged(tensor.F32, "ab4b", 1, 2),
		"not a format tag":    tensor.Tagged(tensor.F32, "a-b", 1, 2),
		"none negative":       tensor.Strided(tensor.F32, []int{2}, []int{-1}),
		"only integers":       tensor.Dense(tensor.S8, 2).WithSums(0).WithDType(tensor.F32),
		"sums of s32[2]":      tensor.Strided(tensor.S32, []int{2}, []int{1<<56 - 1}).WithSums(0),
		"sums of s64":         tensor.Dense(tensor.S8, 1<<56).WithSums(0).WithDType(tensor.S64),
		"cuts through":        blocked.Sub([]int{0, 4, 0}, []int{2, 8, 4}),
		"lies outside":        blocked.Sub([]int{1, 0, 0}, []int{2, 8, 4}),
		"without moving data": blocked.Reshape(2, 80).Permute(1, 0).WithDType(tensor.F16),
	} {
		if err := d.Err(); !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestEqualOverlooksUnitDims(t *testing.T) {
	if !tensor.Tagged(tensor.F32, "nhwc", 2, 1, 3, 4).Equal(tensor.Dense(tensor.F32, 2, 1, 3, 4)) {
		t.Error("one channel: channels-last differs from row-major")
	}
	if tensor.Tagged(tensor.F32, "nhwc", 2, 2, 3, 4).Equal(tensor.Dense(tensor.F32, 2, 2, 3, 4)) {
		t.Error("two channels: channels-last equals row-major")
	}
}

func TestReshapeKeepsBlockedDims(t *testing.T) {
	got := tensor.Tagged(tensor.F32, "aBcd8b", 2, 20, 3, 4).Reshape(2, 1, 20, 12)
	if want := tensor.Tagged(tensor.F32, "abCd8c", 2, 1, 20, 12); !got.Equal(want) {
		t.Errorf("got %v (%v), want %v", got, got.Err(), want)
	}
}

func TestABlockOfOneIsNoBlock(t *testing.T) {
	if got, want := tensor.Tagged(tensor.F32, "aB1b", 2, 3).Reshape(6), tensor.Dense(tensor.F32, 6); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

// offsets lists where each element lies, in row-major order.
func offsets(d tensor.Desc) []int {
	all, index := make([]int, d.Len()), make([]int, d.Rank())
	for i := range all {
		for axis, rest := d.Rank()-1, i; axis >= 0; axis-- {
			index[axis], rest = rest%d.Dim(axis), rest/d.Dim(axis)
		}
		all[i] = d.Offset(index...)
	}
	return all
}

func TestReshapeMovesNoElement(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		dims := rapid.SliceOfN(rapid.IntRange(1, 4), 4, 4).Draw(t, "dims")
		tag := rapid.SampledFrom([]string{"abcd", "acdb", "bacd", "aBcd2b", "abdC2c"}).Draw(t, "tag")
		d := tensor.Tagged(tensor.F32, tag, dims...)
		var to []int
		for rest := d.Len(); rest > 1; {
			n := rapid.IntRange(1, rest).Draw(t, "dim")
			for rest%n != 0 || len(to) == 11 && n != rest {
				n++
			}
			to, rest = append(to, n), rest/n
		}
		reshaped := d.Reshape(to...)
		if reshaped.Err() != nil && tag == "abcd" {
			t.Fatal(reshaped.Err())
		}
		if reshaped.Err() == nil && !slices.Equal(offsets(reshaped), offsets(d)) {
			t.Fatalf("%v as %v moved elements", d, reshaped)
		}
	})
}

func TestPermuteAndSubAreViews(t *testing.T) {
	d := tensor.Tagged(tensor.F32, "aBc8b", 2, 20, 4)
	if got, want := d.Permute(2, 0, 1).Offset(3, 1, 13), d.Offset(1, 13, 3); got != want {
		t.Errorf("permuted offset %d, want %d", got, want)
	}
	sub := d.Sub([]int{1, 8, 1}, []int{1, 12, 2})
	if got, want := sub.Offset(0, 11, 1), d.Offset(1, 19, 2); got != want || sub.PaddedDims()[1] != 16 {
		t.Errorf("offset in %v is %d, want %d", sub, got, want)
	}
}

func FuzzTagged(f *testing.F) {
	for _, tag := range []string{"any", "nhwc", "axb", "aBx8b", "OIhw4i16o4i", "ldgoi", "ABcd999999999a999999999b"} {
		f.Add(tag, []byte{2, 17, 3, 1})
	}
	f.Fuzz(func(t *testing.T, tag string, sizes []byte) {
		dims := make([]int, len(sizes))
		for i, n := range sizes {
			dims[i] = int(n)
		}
		d := tensor.Tagged(tensor.U8, tag, dims...)
		if err := d.Err(); err != nil {
			if !errors.Is(err, errs.ErrInvalid) {
				t.Errorf("an error of no kind: %v", err)
			}
			return
		}
		if again := tensor.Tagged(tensor.U8, d.Tag(), dims...); again != d {
			t.Errorf("%v came back as %v: %v", d, again, again.Err())
		}
		if d.IsAny() || d.Len() == 0 {
			return
		}
		for i := range dims {
			dims[i]--
		}
		if last := d.Offset(dims...); last < d.Len()-1 || last >= d.Size() {
			t.Errorf("%v has its last element at %d of %d", d, last, d.Size())
		}
	})
}
