// The products of sm_80 and later: each warp loads its operands into registers, and multiplies at once.

INLINE void fence_async_proxy(void) {}
INLINE void mma_fence(void) {}
INLINE void commit_mma(void) {}
#define WAIT_MMA(latest)
#define FENCE_OPERAND(sum)

// LOAD_MATRICES loads four 8x16-byte matrices. Each lane gives the address of one row.
#define LOAD_MATRICES(r, modifier, address)                                                     \
	asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
				 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address))

{{define "product"}}
// {{.Name}} adds the product of one step, 32 bytes along K, to the sums.
INLINE void {{.Name}}(sum_t sums[FRAGMENTS][{{.Columns}} / 2], {{if .AInRegisters}}uint a[FRAGMENTS][4]{{else}}uint a{{end}},
		uint b, int step) {
	int row = LANE % 8, odd = LANE / 8 % 2, late = LANE / 16;
	uint x[FRAGMENTS][4], y[4];
	UNROLL for (int f = 0; f < FRAGMENTS; f++) {
		{{- if .AInRegisters}}
		UNROLL for (int i = 0; i < 4; i++) x[f][i] = a[f][i];
		{{- else if .TransposedA}}
		LOAD_MATRICES(x[f], ".trans", a + (64 * f + 16 * step) * ROW_BYTES +
			swizzled_offset(8 * late + row, 2 * WARPGROUP_WARP + odd));
		{{- else}}
		LOAD_MATRICES(x[f], "", a + (64 * f + 16 * WARPGROUP_WARP) * ROW_BYTES + swizzled_offset(8 * odd + row, 2 * step + late));
		{{- end}}
	}
	UNROLL for (int n = 0; n < {{.Columns}} / 16; n++) {
		{{- if .TransposedB}}
		LOAD_MATRICES(y, ".trans", b + n / 4 * {{.PanelBytes}} + 16 * step * ROW_BYTES +
			swizzled_offset(8 * odd + row, n % 4 * 2 + late));
		{{- else}}
		LOAD_MATRICES(y, "", b + 16 * n * ROW_BYTES + swizzled_offset(8 * late + row, 2 * step + odd));
		{{- end}}
		UNROLL for (int i = 0; i < 2 * FRAGMENTS; i++) {
			int f = i / 2, h = i % 2;
			sum_t *s = sums[f] + 8 * n + 4 * h;
			asm volatile("{{.MMA}} {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
				: {{.Sums 4}}
				: "r"(x[f][0]), "r"(x[f][1]), "r"(x[f][2]), "r"(x[f][3]), "r"(y[2 * h]), "r"(y[2 * h + 1]));
		}
	}
}
{{end}}
