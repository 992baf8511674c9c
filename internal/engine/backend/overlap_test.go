package backend

import (
	"math/rand/v2"
	"testing"

	"github.com/godnn/godnn/internal/base/ints"
	"github.com/godnn/godnn/tensor"
)

// anyLayout draws strided layouts, which need not nest, and parts of blocked ones.
func anyLayout(random *rand.Rand) tensor.Desc {
	dtype := []tensor.DType{tensor.U8, tensor.F16, tensor.F32}[random.IntN(3)]
	dims, strides := []int{random.IntN(4), 1 + random.IntN(4), 1 + random.IntN(3)}, make([]int, 3)
	if random.IntN(3) == 0 {
		whole := tensor.Blocked(dtype, []int{4, 8, 4}, random.Perm(3), tensor.Block{Axis: 1, Size: 4})
		return whole.Sub([]int{random.IntN(2), 4 * random.IntN(2), random.IntN(2)}, dims)
	}
	for axis := range strides {
		strides[axis] = random.IntN(24)
	}
	return tensor.Strided(dtype, dims, strides)
}

func bytesOf(d tensor.Desc, start int) map[int]bool {
	bytes, dims, width := map[int]bool{}, d.PaddedDims(), d.DType().Bytes(1)
	for i := range ints.Product(dims) * width {
		at := i / width
		bytes[start+d.Offset(at/dims[2]/dims[1], at/dims[2]%dims[1], at%dims[2])*width+i%width] = true
	}
	return bytes
}

func TestOverlapIsExact(t *testing.T) {
	random, overlapping, interleaved := rand.New(rand.NewPCG(1, 2)), 0, 0
	for range 5000 {
		a, b, shift := anyLayout(random), anyLayout(random), random.IntN(80)-40
		p, q := Placed{Address{Offset: 100}, FootprintOf(a)}, Placed{Address{Offset: uintptr(100 + shift)}, FootprintOf(b)}
		want, ofB := false, bytesOf(b, shift)
		for position := range bytesOf(a, 0) {
			want = want || ofB[position]
		}
		if p.Overlaps(&q) != want || q.Overlaps(&p) != want {
			t.Fatalf("%v, and %v %d bytes further on: overlap is %v", a, b, shift, want)
		}
		if want {
			overlapping++
		} else if max(p.start, q.start+shift) < min(p.end, q.end+shift) {
			interleaved++
		}
		if q.Space++; p.Overlaps(&q) {
			t.Fatalf("%v and %v overlap across allocations", a, b)
		}
	}
	if min(overlapping, interleaved) < 500 {
		t.Errorf("only %d pairs overlap, and %d interleave", overlapping, interleaved)
	}
}

func TestHugeViewsInterleave(t *testing.T) {
	whole, half := tensor.Dense(tensor.F32, 1<<14, 1<<14, 2, 3), []int{1 << 14, 1 << 14, 1, 3}
	p := Placed{Footprint: FootprintOf(whole.Sub([]int{0, 0, 0, 0}, half))}
	q := Placed{Footprint: FootprintOf(whole.Sub([]int{0, 0, 1, 0}, half))}
	if p.Overlaps(&q) {
		t.Error("the halves overlap")
	}
}

func TestApartAgreesWithEveryPair(t *testing.T) {
	random, verdicts := rand.New(rand.NewPCG(5, 6)), map[bool]int{}
	for range 400 {
		placed, outputs := make([]Placed, 100), 1+random.IntN(10)
		for i := range placed {
			address := Address{Space: uintptr(random.IntN(2)), Offset: uintptr(random.IntN(2000))}
			placed[i] = Placed{address, Solid(random.IntN(8))}
		}
		want := true
		for i := range outputs {
			for j := range placed {
				want = want && (i == j || !placed[i].Overlaps(&placed[j]))
			}
		}
		if got := Apart(placed, func(i int) bool { return i < outputs }); got != want {
			t.Fatalf("got %v for %v, of which %d are outputs", got, placed, outputs)
		}
		verdicts[want]++
	}
	if min(verdicts[true], verdicts[false]) < 50 {
		t.Errorf("the verdicts are one-sided: %v", verdicts)
	}
}
