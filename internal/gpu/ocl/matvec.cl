{{define "matvec"}}
{{template "streaming"}}
// Adds the products of four signed bytes and four others to a sum.
INLINE int dot4(uint x, uint w, bool is_signed, int sum) {
#if SM >= 61
	if (is_signed) asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(w));
	else asm("dp4a.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(w));
#else
	HOT for (int i = 0; i < 32; i += 8) sum += (char)(x >> i) * (is_signed ? (char)(w >> i) : (uchar)(w >> i));
#endif
	return sum;
}

// Returns bytes 0 and 2 of two words, or bytes 1 and 3.
INLINE uint every_other(uint low, uint high, int odd) {
#if SM
	asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(odd ? 0x7531 : 0x6420));
	return low;
#else
	low = low >> 8 * odd & 0xff00ff, high = high >> 8 * odd & 0xff00ff;
	return (low | low >> 8) & 0xffff | (high | high >> 8) << 16;
#endif
}

// Returns the dot product of some signed bytes and as many weights of 4 or 8 bits, and the sum of those bytes. A weight of
// 4 bits is masked in the upper half of a byte, where it keeps its sign and counts 16 times.
INLINE int2 dot_bytes(const uint *x, const uint *w, int lanes, int bits, bool is_signed) {
	int product = 0, total = 0;
	UNROLL for (int i = 0; i < lanes / 4; i++) {
		total = dot4(x[i], 0x01010101, true, total);
		if (bits == 8) {
			product = dot4(x[i], w[i], is_signed, product);
		} else {
			const uint weights = (i % 2 ? w[i / 2] : w[i / 2] << 4) & 0xf0f0f0f0;
			product = dot4(every_other(x[i / 2 * 2], x[i / 2 * 2 + 1], i % 2), weights, is_signed, product);
		}
	}
	return (int2)(product >> (8 - bits), total);
}

// A work-group computes the vectors, and then its subgroups take turns with its share of the rows: see matVecKernel.
kernel GROUP_OF({{.Group}}) void matvec(PARAMETERS) {
	enum { SUBGROUP = {{.Subgroup}}, SUBGROUPS = {{.Group}} / SUBGROUP, STEPS = {{.Steps}}, LANES = {{.Matrix.Width}} };
	{{template "staged group" .}}
	const int subgroup = SUBGROUP, own_rank = item & (SUBGROUP - 1), slot = (uint)item / SUBGROUP;
	const idx first_row = (idx)get_group_id(0) * {{.Int "share" .Share}};
	const idx end_row = min(first_row + p.share, {{.Int "rows" .Rows}}), chunks = {{.Int "chunks" .Chunks}};
	uint weights[STEPS][{{.Matrix.Words}}], scalars[{{.Scalars.Words}}];
	UNROLL for (int s = 0; s < STEPS; s++) {
		const idx next_row = first_row + slot, next_base = 0;
		{{template "fetch weights" .}}
	}
	{{range .Stages}}
	{{template "stage" .}}
	barrier(CLK_LOCAL_MEM_FENCE);
	{{else}}
	AWAIT_INPUTS;
	{{.Scalars.Fetch "scalars"}}
	{{end}}

	ROLLED for (idx turn = first_row; turn < end_row; turn += SUBGROUPS) {
		const idx row = turn + slot;
		{{.Split "row" .Kept}}
		uint operands[{{.Epilogue.Words}}];
		if (row < end_row && own_rank == 0) {
			{{.Epilogue.Fetch "operands"}}
		}
		{{template "start folds" .Folds}}
		ROLLED for (idx base = 0; base < chunks; base += STEPS * SUBGROUP) {
			idx next_row = row, next_base = base + STEPS * SUBGROUP;
			if (next_base >= chunks) next_row += SUBGROUPS, next_base = 0;
			UNROLL for (int s = 0; s < STEPS; s++) {
				if (row < end_row && base + own_rank + s * SUBGROUP < chunks) {
					{{template "add chunk" .}}
				}
				{{template "fetch weights" .}}
			}
		}
		{{template "combine" .Folds}}
		if (row < end_row && own_rank == 0) {{.Epilogue.Store "operands"}}
	}
}
{{end}}

{{define "add chunk"}}
{{.Split "(base + own_rank + s * SUBGROUP) * LANES" .Folded}}
uint vectors[{{.Vectors.Words}}];
{{.Vectors.Fetch "vectors"}}
{{range .Terms}}
{
	{{if .Dot}}
	const int2 dot = dot_bytes({{.Dot}});
	{{else}}
	{{.Type}} sum = 0;
	UNROLL for (int e = 0; e < LANES; e++) {
		{{.Lane.Compute "none"}}
		sum = y0;
	}
	{{end}}
	const int e = 0;
	{{.Update.Compute "none"}}
	{{.Fold}}[0] = y0;
}
{{end}}
{{end}}

{{define "fetch weights"}}
if (next_row < end_row && next_base + own_rank + s * SUBGROUP < chunks) {
	{{.Split "next_row" .Kept}}
	{{.Split "(next_base + own_rank + s * SUBGROUP) * LANES" .Folded}}
	{{.Matrix.Fetch "weights[s]"}}
}
{{end}}
