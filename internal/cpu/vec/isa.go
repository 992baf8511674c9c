package vec

import (
	"runtime"
	"slices"

	"github.com/klauspost/cpuid/v2"

	"github.com/godnn/godnn/internal/base/errs"
)

// ISA is a level of the instruction set. A greater one is preferred, but need not include every lesser one.
type ISA uint8

// The levels. Portable generates no code.
const (
	Portable ISA = iota
	AVX2
	AVX2VNNI
	AVX512
	AVX512VNNI
	AVX512BF16
)

type isaInfo struct {
	name      string
	lanes     int
	registers int
	dot4      bool
	needs     []cpuid.FeatureID
}

var (
	avx2Features   = []cpuid.FeatureID{cpuid.AVX2, cpuid.FMA3, cpuid.F16C}
	avx512Features = append([]cpuid.FeatureID{cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512VL, cpuid.AVX512DQ}, avx2Features...)
	vnniFeatures   = append([]cpuid.FeatureID{cpuid.AVX512VNNI}, avx512Features...)
)

var isas = [...]isaInfo{
	Portable:   {name: "portable", lanes: 1},
	AVX2:       {"avx2", 8, 16, false, avx2Features},
	AVX2VNNI:   {"avx2_vnni", 8, 16, true, append([]cpuid.FeatureID{cpuid.AVXVNNI}, avx2Features...)},
	AVX512:     {"avx512", 16, 32, false, avx512Features},
	AVX512VNNI: {"avx512_vnni", 16, 32, true, vnniFeatures},
	AVX512BF16: {"avx512_bf16", 16, 32, true, append([]cpuid.FeatureID{cpuid.AVX512BF16}, vnniFeatures...)},
}

// ParseISA returns the level whose [ISA.String] is name.
func ParseISA(name string) (ISA, error) {
	i := slices.IndexFunc(isas[:], func(info isaInfo) bool { return info.name == name })
	if i < 0 {
		return Portable, errs.Invalid("unknown instruction set %q: need one of %v", name, All())
	}
	return ISA(i), nil
}

// All returns every level in ascending order, whether or not it can run here.
func All() []ISA { return []ISA{Portable, AVX2, AVX2VNNI, AVX512, AVX512VNNI, AVX512BF16} }

// Available returns the levels above Portable that this processor runs, in ascending order.
// Processors with AMX go without AVX512BF16, whose products they take longer for than for those of f32.
func Available() []ISA {
	return slices.DeleteFunc(All(), func(isa ISA) bool {
		return isa == Portable || runtime.GOARCH != "amd64" || !cpuid.CPU.Supports(isas[isa].needs...) ||
			isa == AVX512BF16 && cpuid.CPU.Has(cpuid.AMXBF16)
	})
}

// Best returns the greatest level up to limit that this processor runs.
func Best(limit ISA) ISA {
	for _, isa := range slices.Backward(Available()) {
		if isa <= limit {
			return isa
		}
	}
	return Portable
}

// String returns the level's name, such as "avx512_vnni".
func (isa ISA) String() string { return isas[isa].name }

// Lanes returns the number of 32-bit lanes in a vector.
func (isa ISA) Lanes() int { return isas[isa].lanes }

// Vectors returns the number of vector registers, the last [Scratch] of them included.
func (isa ISA) Vectors() int { return isas[isa].registers }

// Scalars returns the number of scalar registers, [Args] included.
func (isa ISA) Scalars() int { return len(scalarRegisters) - 1 }

// HasDot4 reports whether [Builder.Dot4] may be used.
func (isa ISA) HasDot4() bool { return isas[isa].dot4 }

// HasDotBF16 reports whether [Builder.DotBF16] may be used.
func (isa ISA) HasDotBF16() bool { return isa >= AVX512BF16 }

// HasPredicates reports whether an operation can leave some lanes alone, which makes [Min] and [Max] cheap.
func (isa ISA) HasPredicates() bool { return isa >= AVX512 }

// HasSplats reports whether arithmetic takes a [Splat] without a register for it.
func (isa ISA) HasSplats() bool { return isa >= AVX512 }
