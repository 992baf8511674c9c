{{define "contraction"}}
{{/*
// Matrix products and implicit-GEMM convolutions on tensor cores: a persistent kernel with a multistage cp.async pipeline,
// as in CUTLASS. tile.cl draws the layouts in local memory and in registers.
//
// Each work-group takes tile after tile of the result, and its warpgroups divide the tile:
//
//                             ┌── TILE_N ──────────────────┐
//                      TILE_K │ slice of B                 │
//              TILE_K         └────────────────────────────┘
//            ┌────────┐       ┌─────────────┬──────────────┐
//            │ slice  │       │ warpgroup 0 │ warpgroup 1  │ 64 * FRAGMENTS
//     TILE_M │ of A   │       ├─────────────┼──────────────┤
//            │        │       │ warpgroup 2 │ warpgroup 3  │
//            └────────┘       └─────────────┴──────────────┘
//                               WARPGROUP_N
//
// A slice is 128 bytes deep in K. A stage holds one of each operand, with a row for each line: a row of A or a column of
// B. A transposed operand has a row for each k instead, in panels of 64 lines. The stages form a ring:
//
//     | still being multiplied | multiplied now | being copied ...    |
//       MMA_IN_FLIGHT            1                COPIES_IN_FLIGHT
//
// The copies run on across the end of a tile, so that the next tile's slices arrive during the epilogue. Eight
// neighbouring work-items copy the chunks of one row. For a convolution they gather A from the image, with zeros for the
// padding, and no matrix of windows is ever stored.
//
// A warpgroup that multiplies has little time for addresses. So with one large tile on a multiprocessor, a further
// warpgroup is the producer: it only copies, and meets the others at the barrier of each slice.
//
// Tiles are numbered down bands, so that those in progress share their operands in L2 (threadblock swizzling). With bands
// of 2:
//
//     0  2  4  6
//     1  3  5  7
//     8 10 12 14
//     9 11 13 15
//
// With split-K, the part of K is one more batch axis.
//
// Quantized weights go through registers. One turn of the copies loads their codes, and the next decodes and stores them.
*/}}

{{template "tile.cl" .}}
{{template "tier" .}}
{{template "product" .Product}}

#define TILE_M {{.Rows}}
#define TILE_N {{.Columns}}
#define WARPGROUP_N {{.WarpgroupColumns}}
#define STAGES {{.Stages}}
#define STAGE_BYTES ((TILE_M + TILE_N) * ROW_BYTES)
// The slices whose products may still be running when the next ones start, and those being copied meanwhile.
#define MMA_IN_FLIGHT {{.MMAInFlight}}
#define COPIES_IN_FLIGHT (STAGES - 1 - MMA_IN_FLIGHT)
#define ELEMENT_BYTES {{.ElementBytes}}
#define TILE_K (ROW_BYTES / ELEMENT_BYTES)
#define CHUNK (16 / ELEMENT_BYTES)
#define SPAN {{.Span}}

// Where a run of sums lies in the result.
#define RUNS (FRAGMENTS * WARPGROUP_N / 16)
#define ROW_OF(run) (tile.m + warpgroup_m + (run) / (WARPGROUP_N / 16) * 64 + 16 * WARPGROUP_WARP + (run) % 2 * 8 + LANE / 4)
#define START_OF(run) (tile.n + warpgroup_n + (run) % (WARPGROUP_N / 16) / 2 * 32)
#define COLUMN_OF(run, sum) (START_OF(run) + span_column(SPAN, QUAD_LANE, sum))

typedef struct { idx batch, m, n, first_slice, end_slice{{if .TilesRuns}}, group, end_m{{end}}; } Tile;

INLINE Tile tile_at(idx number, const Numbers p{{if .TilesRuns}}, Runs runs{{end}}) {
	const idx batch = {{.Divide "number" "tiles_per_batch" .TilesPerBatch}};
	number -= batch * {{.Int "tiles_per_batch" .TilesPerBatch}};
	const idx band = {{.Divide "number" "tiles_per_band" .TilesPerBand}};
	number -= band * {{.Int "tiles_per_band" .TilesPerBand}};
	const uint height = min({{.Int "tiles_down" .TilesDown}} - band * {{.Band}}, {{.Band}});
	Tile tile = {batch, (band * {{.Band}} + number % height) * TILE_M, number / height * TILE_N, 0, {{.Int "slices" .Slices}}};
	{{- if .SplitK}}
	{{.Split "batch" .Batch}}
	tile.first_slice = i{{.PartAxis}} * {{.Int "slices_per_part" .SlicesPerPart}};
	tile.end_slice = min(tile.first_slice + p.slices_per_part, tile.end_slice);
	{{- end}}
	{{- if .TilesRuns}}
	tile.group = group_of_tile(runs, tile.m / TILE_M, TILE_M);
	tile.m = tile_start(runs, tile.group, tile.m / TILE_M, TILE_M);
	tile.end_m = run_end(runs, tile.group);
	// The pipeline cannot skip a tile, so an empty one takes a slice of zeros.
	if (tile.m >= tile.end_m) tile.end_slice = tile.first_slice + 1;
	{{- end}}
	return tile;
}

// permuted_column returns the column of B that goes in a row of its tile. In this order, items hold their spans with no
// need to trade.
INLINE int permuted_column(int row) { return row / 32 * 32 + span_column(SPAN, row % 8 / 2, row % 32 / 8 * 2 + row % 2); }

kernel GROUP_OF(ITEMS) void contraction(PARAMETERS) {
	local uchar memory[STAGES * STAGE_BYTES + TILE_ALIGNMENT];
	const uint stages = first_tile(memory);
	const idx tiles = {{.Int "tiles" .Tiles}}, groups = get_num_groups(0);
	const int subgroup = warpgroup_index() - {{.Producers}};
	const int warpgroup_m = subgroup / (TILE_N / WARPGROUP_N) * 64 * FRAGMENTS,
		warpgroup_n = subgroup % (TILE_N / WARPGROUP_N) * WARPGROUP_N;

	// The state of the copies, which are COPIES_IN_FLIGHT slices ahead of the products. This loop fills the pipeline.
	idx copy_tile = get_group_id(0) - groups, copy_slice = 0, copy_end = 0;
	uint copy_stage = 0;
	{{- range .Operands}}
	{{- if .Decoder}}
	Tile b_tile;
	idx b_fetched;
	typedef struct { uint words[{{.Lines}}][{{.Decoder.Words}}], to, inside; } Codes; // B never lies at 0
	Codes b_loading = { 0 };
	{{- else}}
	idx {{.Name}}_remaining, {{.Name}}_position[{{.Lines}}]{{if .Bounds}}, {{.Name}}_window[{{.Lines}}][{{len .Bounds}}]{{end}};
	{{- end}}
	{{- end}}
	{{if .Prefetches}}{{template "prefetch" (index .Operands 1)}}{{end}}
	{{if .Producers}}
	AWAIT_INPUTS;
	if (subgroup < 0) {
		ROLLED for (int multiplied = -COPIES_IN_FLIGHT, copied = 0; multiplied < copied; multiplied++) {
			if (multiplied >= 0) {
				WAIT_COPIES(COPIES_IN_FLIGHT - 1);
			}
			{{template "copy next slice" .}}
		}
		return;
	}
	{{else}}
	ROLLED for (int i = 0; i < COPIES_IN_FLIGHT; i++) {
		{{template "copy next slice" .}}
	}
	{{end}}

	// The main loop. Each step multiplies 32 bytes of K.
	uint stage = 0;
	ROLLED for (idx number = get_group_id(0); number < tiles; number += groups) {
		const Tile tile = tile_at(number, p{{if .TilesRuns}}, {{.Runs}}{{end}});
		{{.Split "tile.batch" .Batch}}
		{{if .TilesRuns}}const idx i{{.RunGroup}} = tile.group;{{end}}
		sum_t sums[FRAGMENTS][WARPGROUP_N / 2];
		#define EACH_SUM(sum) UNROLL for (int i = 0; i < FRAGMENTS * WARPGROUP_N / 2; i++) sum
		#define SUM sums[i / (WARPGROUP_N / 2)][i % (WARPGROUP_N / 2)]
		{{with .EpiloguePrefetch}}
		// What the epilogue loads, such as a residual, is on its way during the products.
		ROLLED for (int run = QUAD_LANE; run < RUNS; run += 4) {
			const idx m = min(ROW_OF(run), p.m - 1), n = min(START_OF(run), p.n - 1);
			{{$.Split "m" $.M}}
			{{$.Split "n" $.N}}
			{{.}}
		}
		{{end}}
		{{if .Promotes}}
		// The instructions for fp8 keep 14 bits of a sum, so they sum only a few slices.
		float totals[FRAGMENTS * WARPGROUP_N / 2] = { 0 };
		ROLLED for (idx first = tile.first_slice; first < tile.end_slice; first += 4) {
			const idx end = min(first + 4, tile.end_slice);
			{{template "multiply slices" .}}
			EACH_SUM(totals[i] += SUM);
		}
		EACH_SUM(SUM = totals[i]);
		{{else}}
		const idx first = tile.first_slice, end = tile.end_slice;
		{{template "multiply slices" .}}
		{{end}}
		{{if .Group}}{{template "compute NaNs again" .}}{{end}}
		{{template "epilogue" .}}
	}
}
{{end}}

{{define "multiply slices"}}
EACH_SUM(SUM = 0);
EACH_SUM(FENCE_OPERAND(SUM));
ROLLED for (idx slice = first; slice < end; slice++) {
	{{if .Producers}}barrier(CLK_LOCAL_MEM_FENCE);{{else}}WAIT_COPIES(COPIES_IN_FLIGHT - 1);{{end}}
	mma_fence();
	UNROLL for (int step = 0; step < 4; step++) {
		multiply(sums, stages + stage + warpgroup_m * ROW_BYTES, stages + stage + (TILE_M + warpgroup_n) * ROW_BYTES, step);
	}
	commit_mma();
	stage = stage == (STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;
	{{if not .Producers}}{{template "copy next slice" .}}{{end}}
	WAIT_MMA(MMA_IN_FLIGHT);
}
WAIT_MMA(0);
EACH_SUM(FENCE_OPERAND(SUM));
{{end}}

{{define "compute NaNs again"}}
// They may be another group's: see mergeGroups.
bool has_nan = false;
EACH_SUM(has_nan |= SUM != SUM);
ROLLED for (int at = 0; has_nan && at < 8 * RUNS; at++) {
	const int run = at / 16 * 2 + at / 2 % 2;
	const idx m = min(ROW_OF(run), p.m - 1), n = min(COLUMN_OF(run, at % 16 / 4 * 2 + at % 2), p.n - 1);
	{{.Split "m" .M}}
	{{.Split "n" .N}}
	float sum = 0;
	ROLLED for (idx tap = n / {{.Group.Outputs}} * {{.Group.Inputs}}; tap < p.depth; tap += {{.Size .DepthAxis}}) {
		ROLLED for (idx k = tap; k < tap + {{.Group.Inputs}}; k++) {
			{{.Split "k" .K}}
			{{- with index .Operands 0}}
			if ({{.Inside .Bounds}}) sum += {{.Element}} * {{(index .Operands 1).Element}};
			{{- end}}
		}
	}
	EACH_SUM(SUM = i == at && SUM != SUM ? sum : SUM);
}
{{end}}

{{define "prefetch"}}
// B is usually weights, which lie in memory and are ready long before A. In a replay this overlaps the kernel before.
{
	const Tile next = tile_at(get_group_id(0), p);
	{{.Split "next.batch" .Batch}}
	{{template "locate lines" .}}
	const idx end = next.m == 0 ? min(next.end_slice, next.first_slice + 64) : 0;
	ROLLED for (idx slice = next.first_slice + ITEM % 8; slice < end; slice += 8) {
		{{.Split "slice * TILE_K" .K}}
		UNROLL for (int line = 0; line < {{.Lines}}; line++) {
			if ({{template "line" .}} < b_remaining) prefetch_l2({{.Base}}, b_position[line] + {{.Along .View .K}}, 8 * ELEMENT_BYTES);
		}
	}
}
AWAIT_INPUTS;
{{end}}

{{define "copy next slice"}}
{{- $b := index .Operands 1}}
{{- with $b.Decoder}}
const Codes b_ready = b_loading;
b_loading.to = 0;
{{- end}}
if (copy_slice == copy_end && (copy_tile += groups) < tiles) {
	const Tile next = tile_at(copy_tile, p{{if .TilesRuns}}, {{.Runs}}{{end}});
	copy_slice = next.first_slice, copy_end = next.end_slice;
	{{.Split "next.batch" .Batch}}
	{{if .TilesRuns}}const idx i{{.RunGroup}} = next.group;{{end}}
	{{- range .Operands}}
	{{if .Decoder}}b_tile = next, b_fetched = copy_slice + 1;{{else}}{{template "locate lines" .}}{{end}}
	{{- end}}
}
if (copy_slice != copy_end) {
	uint to = stages + copy_stage + swizzled_offset(ITEM / 8, ITEM % 8);
	{{- range .Operands}}{{if .Decoder}}{{template "load codes" .}}{{else}}{{template "copy operand" .}}{{end}}{{end}}
	copy_slice++{{if .Producers}}, copied++{{end}};
}
commit_copies();
{{- if $b.Decoder}}{{template "decode" $b}}{{end}}
copy_stage = copy_stage == (STAGES - 1) * STAGE_BYTES ? 0 : copy_stage + STAGE_BYTES;
{{end}}

{{define "first line"}}{{if .Transposed}}ITEM % 8 * CHUNK{{else}}{{if .Permuted}}permuted_column{{end}}(ITEM / 8){{end}}{{end}}
{{define "line"}}{{if .Transposed}}64 * line{{else}}{{if .Permuted}}permuted_column{{end}}(ROWS_AT_ONCE * line){{end}}{{end}}

{{define "locate lines"}}
// The rows or columns that this item copies throughout the tile. Those from _remaining on lie past the edge.
{{.Name}}_remaining = {{.Extent}} - next.{{.Side}} - {{template "first line" .}};
{{if and .TilesRuns (eq .Side "m")}}a_remaining -= p.m - next.end_m;{{else if .TilesRuns}}if (next.m >= next.end_m) b_remaining = 0;{{end}}
UNROLL for (int line = 0; line < {{.Lines}}; line++) {
	const idx index = next.{{.Side}} + {{template "first line" .}} + {{template "line" .}};
	{{.Split "index" .Axes}}
	{{.Name}}_position[line] = {{.Offset .View}} + {{.Along .View .Fixed}} + {{.Along .View .Axes}};
	{{- range $i, $bound := .Bounds}}
	{{$.Name}}_window[line][{{$i}}] = {{$.WindowStart $bound}};
	{{- end}}
}
{{end}}

{{define "copy operand"}}
UNROLL for (int depth = 0; depth < {{.Depths}}; depth++) {
	const idx k = copy_slice * TILE_K + {{if .Transposed}}ROWS_AT_ONCE * depth + ITEM / 8{{else}}ITEM % 8 * CHUNK{{end}};
	{{.Split "k" .K}}
	global const uchar *from = {{.Base}} + (long)({{.Along .View .K}}) * ELEMENT_BYTES;
	const int bytes = {{if and .Tail (eq .Name "a")}}i{{.Tail.Axis}} == {{.Size .Tail.Axis}} - 1 ? {{.Tail.Bytes}} : {{end}}16;
	const idx remaining = k < {{.Int "depth" (.Volume .K)}} ? {{.Name}}_remaining : 0;
	UNROLL for (int line = 0; line < {{.Lines}}; line++) {
		bool inside = {{template "line" .}} < remaining;
		{{- range $i, $bound := .Bounds}}
		inside &= {{$.Within $bound (printf "%s_window[line][%d]" $.Name $i)}};
		{{- end}}
		{{.Copy}}(to + ({{.Depths}} * line + depth) * ROWS_AT_ONCE * ROW_BYTES,
			from + (long){{.Name}}_position[line] * ELEMENT_BYTES, inside ? bytes : 0);
	}
}
to += {{.Lines}} * {{.Depths}} * ROWS_AT_ONCE * ROW_BYTES;
{{end}}

{{define "load codes"}}
{{.Split "b_tile.batch" .Batch}}
{{if .TilesRuns}}const idx i{{.RunGroup}} = min(b_tile.group, {{.Size .RunGroup}} - 1);{{end}}
{
	const idx k = copy_slice * TILE_K + ITEM % 8 * CHUNK;
	{{template "each line of codes" .}}
		{{.Decoder.Fetch "b_loading.words[line]"}}
	}
	b_loading.to = to, b_loading.inside = k < p.depth;
}
// One turn hides only the latency of L2.
ROLLED for (; b_fetched < min(copy_slice + 5, copy_end); b_fetched++) {
	const idx k = b_fetched * TILE_K + ITEM % 8 * CHUNK;
	{{template "each line of codes" .}}
		{{.Decoder.Prefetch}}
	}
}
{{end}}

{{define "each line of codes"}}
{{.Split "min(k, p.depth - CHUNK)" .K}}
UNROLL for (int line = 0; line < {{.Lines}}; line++) {
	const idx n = min(b_tile.n + {{template "first line" .}} + {{template "line" .}}, {{.Extent}} - 1);
	{{.Split "n" .Axes}}
{{end}}

{{define "decode"}}
if (b_ready.to) {
	UNROLL for (int line = 0; line < {{.Lines}}; line++) {
		uint words[4];
		UNROLL for (int e = 0; e < CHUNK; e++) {
			{{.Decoder.Compute "b_ready.words[line]"}}
			PACK_HALF({{.Type}}, words, e, y0);
		}
		store_chunk(b_ready.to + line * ROWS_AT_ONCE * ROW_BYTES, words, b_ready.inside);
	}
}
{{end}}

{{define "epilogue"}}
// A run is stored in pieces of WIDTH. The loads of several runs go out together, from the nearest point that exists.
#define WIDTH {{.Epilogue.Width}}
#define RUNS_AT_ONCE {{.RunsAtOnce}}
UNROLL for (int first = 0; first < RUNS; first += RUNS_AT_ONCE) {
	uint words[RUNS_AT_ONCE][8 / WIDTH][{{.Epilogue.Words}}];
	UNROLL for (int r = 0; r < RUNS_AT_ONCE; r++) {
		const idx m = min(ROW_OF(first + r), p.m - 1);
		{{.Split "m" .M}}
		UNROLL for (int piece = 0; piece < 8 / WIDTH; piece++) {
			const idx n = min(COLUMN_OF(first + r, WIDTH * piece), p.n - WIDTH);
			{{.Split "n" .N}}
			{{.Epilogue.Fetch "words[r][piece]"}}
		}
	}
	UNROLL for (int r = 0; r < RUNS_AT_ONCE; r++) {
		const int run = first + r;
		sum_t picked[8];
		row_sums(picked, sums[run / (WARPGROUP_N / 16)], run % (WARPGROUP_N / 16) / 2, run % 2);
		{{- if .Product.TransposedB}}
		transpose_quad(picked, SPAN);
		{{- end}}
		const idx m = ROW_OF(run);
		{{.Split "m" .M}}
		UNROLL for (int piece = 0; piece < 8 / WIDTH; piece++) {
			const idx n = COLUMN_OF(run, WIDTH * piece);
			{{.Split "n" .N}}
			if (m < {{if .TilesRuns}}tile.end_m{{else}}p.m{{end}} && n < p.n) {{.Epilogue.Store "words[r][piece]"}}
		}
	}
}
{{end}}
