package clgen

import "github.com/godnn/godnn/internal/kernel"

// Guards defines two macros for the guard of an attention. GUARDED(x) is what multiplies values or their sums in place
// of a weight x. INVERSE(total) is what a row's sums are multiplied by at the end, given the total of its weights.
func (b *Builder) Guards() string {
	return map[kernel.Guard]string{
		kernel.GuardEmpty: "#define GUARDED(x) (x)\n#define INVERSE(total) ((total) == 0 ? 0 : 1 / (total))\n",
		kernel.GuardNone:  "#define GUARDED(x) (x)\n#define INVERSE(total) ((total) == 0 ? NAN : 1 / (total))\n",
		kernel.GuardAll:   "#define GUARDED(x) fmax(x, 0.0f)\n#define INVERSE(total) ((total) > 0 ? 1 / (total) : 0)\n",
	}[b.Kernel.(*kernel.Attention).Guard]
}
