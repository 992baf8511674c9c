// The products of Hopper: a warpgroup multiplies straight from local memory, in the background.

// The driver compiles for sm_90, which lacks these instructions. They pass through it as comments, and are
// uncommented in the PTX that it gives back.
#define HOPPER "//sm_90a "

// Products read local memory by another path than the copies wrote it.
INLINE void fence_async_proxy(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void mma_fence(void) { asm volatile(HOPPER "wgmma.fence.sync.aligned;\n" ::: "memory"); }
INLINE void commit_mma(void) { asm volatile(HOPPER "wgmma.commit_group.sync.aligned;\n" ::: "memory"); }
#define WAIT_MMA(latest) asm volatile(HOPPER "wgmma.wait_group.sync.aligned %0;\n" :: "n"(latest) : "memory")

// FENCE_OPERAND keeps the compiler from moving a use of a sum across the fence or the wait next to it.
#define FENCE_OPERAND(sum) asm volatile("" : "+{{.SumConstraint}}"(sum) :: "memory")

// matrix_descriptor encodes a swizzled tile. Only a transposed one has panels, each of 64 columns.
INLINE ulong matrix_descriptor(uint tile, uint panel_bytes) {
	const uint swizzle_128 = 1 << 30, eight_rows = 8 * ROW_BYTES;
	return upsample(swizzle_128 | eight_rows >> 4, (panel_bytes >> 4 << 16) + (tile >> 4));
}

{{define "product"}}
// {{.Name}} adds the product of one step, 32 bytes along K, to the sums.
INLINE void {{.Name}}(sum_t sums[FRAGMENTS][{{.Columns}} / 2], {{if .AInRegisters}}uint a[FRAGMENTS][4]{{else}}uint a{{end}},
		uint b, int step) {
	ulong b_step = matrix_descriptor(b, {{.PanelBytes}}) + step * ({{if .TransposedB}}16 * ROW_BYTES{{else}}32{{end}} >> 4);
	UNROLL for (int f = 0; f < FRAGMENTS; f++) {
		sum_t *s = sums[f];
		{{- if not .AInRegisters}}
		ulong a_step = matrix_descriptor(a, 64 * ROW_BYTES) +
			(f * 64 * ROW_BYTES + step * {{if .TransposedA}}16 * ROW_BYTES{{else}}32{{end}} >> 4);
		{{- end}}
		asm volatile(HOPPER "{{.WGMMA}};\n"
			: {{.Sums .SumsPerItem}}
			: {{if .AInRegisters}}"r"(a[f][0]), "r"(a[f][1]), "r"(a[f][2]), "r"(a[f][3]){{else}}"l"(a_step){{end}},
			  "l"(b_step));
	}
}
{{end}}
