{{define "attention"}}
{{/*
// Fused attention on tensor cores, after FlashAttention-2 (Dao). A work-group keeps a block of queries, and goes through the
// keys a block at a time with an online softmax. The weights go from the sums of one product to the operand of the next
// in registers. Local memory holds tiles as tile.cl draws them, with the keys and values double-buffered:
//
//     | queries | keys | values | keys | values |
//               └── stage 0 ────┴── stage 1 ────┘
*/}}

{{template "tile.cl" .}}
{{template "tier" .}}
{{template "product" .Scoring}}
{{template "product" .Mixing}}

{{.Guards}}
#define QUERIES {{.Queries}}
#define KEYS {{.Keys}}
#define DEPTH {{.Depth}}
#define VALUE_DEPTH {{.ValueDepth}}
#define PANELS(depth) (((depth) + 63) / 64)
#define COLUMNS (64 * PANELS(VALUE_DEPTH))
#define QUERY_BYTES (PANELS(DEPTH) * QUERIES * ROW_BYTES)
#define KEY_BYTES (PANELS(DEPTH) * KEYS * ROW_BYTES)
#define STAGE_BYTES (KEY_BYTES + PANELS(VALUE_DEPTH) * KEYS * ROW_BYTES)
// An item has two rows of each fragment.
#define EACH_ROW UNROLL for (int f = 0; f < FRAGMENTS; f++) UNROLL for (int lower = 0; lower < 2; lower++)
#define ROW (first_query + warpgroup_m + 64 * f + 16 * WARPGROUP_WARP + 8 * lower + LANE / 4)
#define EACH_OF_ROW(columns) UNROLL for (int j = 0, i = 2 * lower; j < (columns) / 4; j++, i = j / 2 * 4 + 2 * lower + j % 2)
#define EACH_SUM(columns) UNROLL for (int f = 0; f < FRAGMENTS; f++) UNROLL for (int i = 0; i < (columns) / 2; i++)

// copy_block copies rows of 16-bit elements as panels of 64 columns, with zeros for all that does not exist.
INLINE void copy_block(uint to, int rows, int depth, global const uchar *from, idx position, idx stride, idx existing) {
	const int row = ITEM / 8, column = ITEM % 8 * 8;
	UNROLL for (int panel = 0; panel < PANELS(depth); panel++) {
		UNROLL for (int r = 0; r < rows; r += ROWS_AT_ONCE) {
			if (rows % ROWS_AT_ONCE != 0 && row + r >= rows) continue;
			copy_chunk(to + (panel * rows + r) * ROW_BYTES + swizzled_offset(row, ITEM % 8),
				from + 2 * (long)(position + (row + r) * stride + column) + panel * ROW_BYTES,
				row + r < existing && (depth % 64 == 0 || 64 * panel + column < depth) ? 16 : 0);
		}
	}
}

// in_any_item is a barrier that tells whether a condition holds anywhere in the work-group.
INLINE bool in_any_item(bool condition) {
	int holds = condition;
	asm volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0; bar.red.or.pred p, 0, p; selp.s32 %0, 1, 0, p; }"
		: "+r"(holds) :: "memory");
	return holds;
}

kernel GROUP_OF(ITEMS) void attention(PARAMETERS) {
	local uchar memory[QUERY_BYTES + 2 * STAGE_BYTES + TILE_ALIGNMENT];
	const uint query_tile = first_tile(memory), stages = query_tile + QUERY_BYTES;
	const int warpgroup_m = warpgroup_index() * 64 * FRAGMENTS;
	const idx queries = {{.Size .Query}}, group = get_group_id(0);
	idx keys = {{.Size .Key}};
	{{- if .Causal}}
	// The last queries see the most keys, so they start first.
	const idx block = {{.Divide "group" "matrices" .Matrices}}, matrix = group - block * {{.Int "matrices" .Matrices}};
	const idx first_query = ({{.Int "blocks" .Blocks}} - 1 - block) * QUERIES;
	idx diagonal = {{.Int "diagonal" .Diagonal}};
	{{- else}}
	const idx matrix = {{.Divide "group" "blocks" .Blocks}}, diagonal = keys;
	const idx first_query = (group - matrix * {{.Int "blocks" .Blocks}}) * QUERIES;
	{{- end}}
	{{.Split "matrix" .Batch}}
	{{- with .Start}}
	{
		{{.Evaluate}}
		diagonal += clamp(y0, 0L, (long)keys);
	}
	{{- end}}
	{{- with .Length}}
	{
		{{.Evaluate}}
		keys = clamp(y0, 0L, (long)keys);
	}
	{{- end}}

	{{- if .Causal}}
	// A hidden value that is not finite turns its weight of zero into NaN. Where that may have happened, each query
	// has a further pass of its own, which reads no hidden value.
	ROLLED for (int pass = 0; pass <= QUERIES; pass++) {
	{{- else}}
	const int pass = 0;
	{{- end}}
	const idx end_key = min(keys, first_query + (pass == 0 ? QUERIES : pass) + diagonal);
	{{- if .Window}}
	const idx window = {{.Int "window" .Window}}, begin_key = max(first_query + max(pass, 1) + diagonal, window) - window;
	{{- else}}
	const idx begin_key = 0;
	{{- end}}
	#define COPY_KEYS(stage, key) \
		copy_block(stages + (stage), KEYS, DEPTH, {{.Rows 1 .Key "(key)"}}, end_key - (key)); \
		copy_block(stages + (stage) + KEY_BYTES, KEYS, VALUE_DEPTH, {{.Rows 2 .Key "(key)"}}, end_key - (key))
	if (end_key > begin_key) {
		copy_block(query_tile, QUERIES, DEPTH, {{.Rows 0 .Query "first_query"}}, queries - first_query);
		COPY_KEYS(0, begin_key);
	}
	commit_copies();

	float result[FRAGMENTS][COLUMNS / 2], row_max[FRAGMENTS][2], total[FRAGMENTS][2];
	EACH_SUM(COLUMNS) result[f][i] = 0;
	EACH_ROW row_max[f][lower] = -INFINITY, total[f][lower] = 0;
	{{- with .Sink}}
	{
		{{.Evaluate}}
		// The four lanes of a row add up their totals at the end, so only one counts the sink.
		EACH_ROW row_max[f][lower] = y0, total[f][lower] = QUAD_LANE > 0 || y0 == -INFINITY ? 0 : y0 - y0 + 1;
	}
	{{- end}}
	uint stage = 0;
	ROLLED for (idx first_key = begin_key; first_key < end_key; first_key += KEYS, stage = STAGE_BYTES - stage) {
		float scores[FRAGMENTS][KEYS / 2];
		EACH_SUM(KEYS) { scores[f][i] = 0; FENCE_OPERAND(scores[f][i]); }
		WAIT_COPIES(0);
		mma_fence();
		UNROLL for (int step = 0; step < (DEPTH + 15) / 16; step++) {
			score(scores, query_tile + (step / 4 * QUERIES + warpgroup_m) * ROW_BYTES,
				stages + stage + step / 4 * KEYS * ROW_BYTES, step % 4);
		}
		commit_mma();
		if (first_key + KEYS < end_key) {
			COPY_KEYS(STAGE_BYTES - stage, first_key + KEYS);
		}
		commit_copies();
		WAIT_MMA(0);
		EACH_SUM(KEYS) FENCE_OPERAND(scores[f][i]);
		{{template "softmax" .}}

		uint weights[KEYS / 16][FRAGMENTS][4];
		EACH_SUM(KEYS / 2) weights[i / 4][f][i % 4] = to_{{.Element}}_pair(GUARDED(scores[f][2 * i]), GUARDED(scores[f][2 * i + 1]));
		EACH_SUM(KEYS / 2) asm volatile("" : "+r"(weights[i / 4][f][i % 4]));
		EACH_SUM(COLUMNS) FENCE_OPERAND(result[f][i]);
		mma_fence();
		UNROLL for (int step = 0; step < KEYS / 16; step++) mix_values(result, weights[step], stages + stage + KEY_BYTES, step);
		commit_mma();
		WAIT_MMA(0);
		EACH_SUM(COLUMNS) FENCE_OPERAND(result[f][i]);
	}

	bool has_nan = false;
	EACH_ROW {
		float sum = total[f][lower] + shuffle_xor_float(total[f][lower], 1);
		sum += shuffle_xor_float(sum, 2);
		const float scale = INVERSE(sum);
		const bool stored = ROW < queries && (pass == 0 || ROW == first_query + pass - 1);
		EACH_OF_ROW(COLUMNS) has_nan |= stored && scale == scale && result[f][i] != result[f][i];
		UNROLL for (int run = 0; run < (VALUE_DEPTH + 31) / 32; run++) {
			float picked[8];
			row_sums(picked, result[f], run, lower);
			transpose_quad(picked, 8);
			const idx i{{.Query}} = ROW, i{{.Column}} = 32 * run + 8 * QUAD_LANE;
			if (stored && i{{.Column}} < VALUE_DEPTH) {{.Output.Store "0"}}
		}
	}
	{{- if .Causal}}
	if (!in_any_item(has_nan || pass > 0)) break;
	}
	{{- end}}
}
{{end}}

{{define "softmax"}}
#define KEY_OF(j) (first_key + (j) / 2 * 8 + 2 * QUAD_LANE + (j) % 2)
{{- with .Pairs}}
// In a whole block, a row's elements of a mask lie in pairs, at fixed offsets from one address.
if (first_key + KEYS <= keys) {
	EACH_ROW UNROLL for (int j = 0; j < KEYS / 4; j += 2) {
		const idx i{{$.Query}} = min(ROW, queries - 1), i{{$.Key}} = KEY_OF(j);
		uint raw[{{.Words}}];
		{{.Fetch "raw"}}
		UNROLL for (int e = 0, i = 2 * j + 2 * lower; e < 2; e++, i++) {
			{{.Compute "raw"}}
			scores[f][i] = y0;
		}
	}
} else
{{- end}}
EACH_ROW EACH_OF_ROW(KEYS) {
	const idx i{{.Query}} = min(ROW, queries - 1), i{{.Key}} = min(KEY_OF(j), keys - 1);
	{{.Score "scores[f][i]"}}
}
if (first_key + KEYS > min(keys, first_query + warpgroup_m + diagonal + 1)) {
	EACH_ROW EACH_OF_ROW(KEYS) {
		if (KEY_OF(j) >= min(keys, ROW + diagonal + 1)) scores[f][i] = -INFINITY;
	}
}
{{- if .Window}}
EACH_ROW EACH_OF_ROW(KEYS) {
	if (ROW + diagonal - KEY_OF(j) >= window) scores[f][i] = -INFINITY;
}
{{- end}}
EACH_ROW {
	float high = row_max[f][lower];
	EACH_OF_ROW(KEYS) high = fmax(high, scores[f][i]);
	high = fmax(high, shuffle_xor_float(high, 1));
	high = fmax(high, shuffle_xor_float(high, 2));
	// While a row has no finite score, its weights are zeros rather than NaN.
	const float base = high == -INFINITY ? 0 : high;
	const float rescale = fast_exp2((row_max[f][lower] - base) * M_LOG2E_F);
	row_max[f][lower] = high;
	total[f][lower] *= rescale;
	EACH_OF_ROW(KEYS) total[f][lower] += scores[f][i] = fast_exp2((scores[f][i] - base) * M_LOG2E_F);
	EACH_OF_ROW(COLUMNS) result[f][i] *= GUARDED(rescale);
}
{{end}}
