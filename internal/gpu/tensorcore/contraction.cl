{{define "contraction"}}
// Matrix products and implicit-GEMM convolutions on tensor cores.
//
// Each work-group takes tile after tile of the result. It copies slices of A and B, 128 bytes deep in K, into a
// ring of stages, running ahead of the products and across the end of a tile, so that the next tile's slices arrive
// during the epilogue.

{{template "tile.cl" .}}
{{template "tier" .}}
{{template "product" .Product}}

#define TILE_M {{.Rows}}
#define TILE_N {{.Columns}}
#define TEAM_N {{.TeamColumns}}
#define STAGES {{.Stages}}
#define STAGE_BYTES ((TILE_M + TILE_N) * ROW_BYTES)
// The slices whose products may still be running when the next ones start, and those being copied meanwhile.
#define BEHIND {{.Behind}}
#define AHEAD (STAGES - 1 - BEHIND)
#define ELEMENT_BYTES {{.ElementBytes}}
#define SLICE (ROW_BYTES / ELEMENT_BYTES)
#define CHUNK (16 / ELEMENT_BYTES)
#define SPAN {{.Span}}

typedef struct { idx batch, m, n, first_slice, end_slice; } Tile;

// find_tile goes down bands of a few tiles, so that the tiles in progress share their operands in L2.
INLINE Tile find_tile(idx number, const Numbers p) {
	const idx batch = {{.Divide "number" "tiles_per_batch" .TilesPerBatch}};
	number -= batch * {{.Int "tiles_per_batch" .TilesPerBatch}};
	const idx band = {{.Divide "number" "tiles_per_band" .TilesPerBand}};
	number -= band * {{.Int "tiles_per_band" .TilesPerBand}};
	const uint height = min({{.Int "tiles_down" .TilesDown}} - band * {{.Band}}, {{.Band}});
	Tile tile = {batch, (band * {{.Band}} + number % height) * TILE_M, number / height * TILE_N, 0, {{.Int "slices" .Slices}}};
	{{- if .Parted}}
	{{.Split "batch" .Batch}}
	tile.first_slice = i{{.PartAxis}} * {{.Int "slices_per_part" .SlicesPerPart}};
	tile.end_slice = min(tile.first_slice + p.slices_per_part, tile.end_slice);
	{{- end}}
	return tile;
}

// dealt returns the column of B that goes in a row of its tile. In this order, items hold their spans with no
// need to trade.
INLINE int dealt(int row) { return row / 32 * 32 + span_column(SPAN, row % 8 / 2, row % 32 / 8 * 2 + row % 2); }

kernel GROUP_OF(ITEMS) void contraction(PARAMETERS) {
	local uchar memory[STAGES * STAGE_BYTES + TILE_ALIGNMENT];
	const uint stages = first_tile(memory);
	const idx tiles = {{.Int "tiles" .Tiles}}, groups = get_num_groups(0);
	const int team = team_index();
	const int team_m = team / (TILE_N / TEAM_N) * 64 * FRAGMENTS, team_n = team % (TILE_N / TEAM_N) * TEAM_N;

	// Where the copying has got to.
	idx copy_tile = get_group_id(0) - groups, copy_slice = 0, copy_end = 0;
	uint copy_stage = 0;
	{{- range .Operands}}
	idx {{.Name}}_room, {{.Name}}_position[{{.Lines}}]{{if .Bounds}}, {{.Name}}_corner[{{.Lines}}][{{len .Bounds}}]{{end}};
	{{- end}}
	ROLLED for (int i = 0; i < AHEAD; i++) {
		{{template "copy next slice" .}}
	}

	uint stage = 0;
	ROLLED for (idx number = get_group_id(0); number < tiles; number += groups) {
		const Tile tile = find_tile(number, p);
		sum_t sums[FRAGMENTS][TEAM_N / 2];
		#define EACH_SUM(sum) UNROLL for (int i = 0; i < FRAGMENTS * TEAM_N / 2; i++) sum
		#define SUM sums[i / (TEAM_N / 2)][i % (TEAM_N / 2)]
		EACH_SUM(SUM = 0);
		EACH_SUM(SETTLE(SUM));
		ROLLED for (idx slice = tile.first_slice; slice < tile.end_slice; slice++) {
			AWAIT_COPIES(AHEAD - 1);
			begin_products();
			UNROLL for (int step = 0; step < 4; step++) {
				multiply(sums, stages + stage + team_m * ROW_BYTES, stages + stage + (TILE_M + team_n) * ROW_BYTES, step);
			}
			commit_products();
			stage = stage == (STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;
			{{template "copy next slice" .}}
			AWAIT_PRODUCTS(BEHIND);
		}
		AWAIT_PRODUCTS(0);
		EACH_SUM(SETTLE(SUM));
		{{template "epilogue" .}}
	}
}
{{end}}

{{define "copy next slice"}}
if (copy_slice == copy_end && (copy_tile += groups) < tiles) {
	const Tile next = find_tile(copy_tile, p);
	copy_slice = next.first_slice, copy_end = next.end_slice;
	{{.Split "next.batch" .Batch}}
	{{- range .Operands}}{{template "locate lines" .}}{{end}}
}
if (copy_slice != copy_end) {
	uint to = stages + copy_stage + chunk_address(ITEM / 8, ITEM % 8);
	{{- range .Operands}}{{template "copy operand" .}}{{end}}
	copy_slice++;
}
commit_copies();
copy_stage = copy_stage == (STAGES - 1) * STAGE_BYTES ? 0 : copy_stage + STAGE_BYTES;
{{end}}

{{define "first line"}}{{if .Transposed}}ITEM % 8 * CHUNK{{else}}{{if .Dealt}}dealt{{end}}(ITEM / 8){{end}}{{end}}
{{define "line"}}{{if .Transposed}}64 * line{{else}}{{if .Dealt}}dealt{{end}}(ROWS_AT_ONCE * line){{end}}{{end}}

{{define "locate lines"}}
// The rows or columns that this item copies throughout the tile. Only those within the room exist.
{{.Name}}_room = {{.Extent}} - next.{{.Side}} - {{template "first line" .}};
UNROLL for (int line = 0; line < {{.Lines}}; line++) {
	const idx index = next.{{.Side}} + {{template "first line" .}} + {{template "line" .}};
	{{.Split "index" .Axes}}
	{{.Name}}_position[line] = {{.Offset .View}} + {{.Along .View .Batch}} + {{.Along .View .Axes}};
	{{- range $i, $bound := .Bounds}}
	{{$.Name}}_corner[line][{{$i}}] = {{$.Corner $bound}};
	{{- end}}
}
{{end}}

{{define "copy operand"}}
UNROLL for (int depth = 0; depth < {{.Depths}}; depth++) {
	const idx k = copy_slice * SLICE + {{if .Transposed}}ROWS_AT_ONCE * depth + ITEM / 8{{else}}ITEM % 8 * CHUNK{{end}};
	{{.Split "k" .K}}
	global const uchar *from = {{.Base}} + (long)({{.Along .View .K}}) * ELEMENT_BYTES;
	const idx room = k < {{.Int "depth" (.Volume .K)}} ? {{.Name}}_room : 0;
	UNROLL for (int line = 0; line < {{.Lines}}; line++) {
		bool inside = {{template "line" .}} < room;
		{{- range $i, $bound := .Bounds}}
		inside &= {{$.Within $bound (printf "%s_corner[line][%d]" $.Name $i)}};
		{{- end}}
		{{.Copy}}(to + ({{.Depths}} * line + depth) * ROWS_AT_ONCE * ROW_BYTES,
			from + (long){{.Name}}_position[line] * ELEMENT_BYTES, inside);
	}
}
to += {{.Lines}} * {{.Depths}} * ROWS_AT_ONCE * ROW_BYTES;
{{end}}

{{define "epilogue"}}
// A run is an item's eight sums within 32 columns of a row, and is stored in pieces of WIDTH. The loads of several
// runs go out together, from the nearest point that exists.
#define WIDTH {{.Epilogue.Width}}
#define RUNS (FRAGMENTS * TEAM_N / 16)
#define RUNS_AT_ONCE {{.RunsAtOnce}}
#define ROW_OF(run) (tile.m + team_m + (run) / (TEAM_N / 16) * 64 + 16 * TEAM_WARP + (run) % 2 * 8 + LANE / 4)
#define COLUMN_OF(run) (tile.n + team_n + (run) % (TEAM_N / 16) / 2 * 32 + span_column(SPAN, QUAD, WIDTH * piece))
{{.Split "tile.batch" .Batch}}
UNROLL for (int first = 0; first < RUNS; first += RUNS_AT_ONCE) {
	uint words[RUNS_AT_ONCE][8 / WIDTH][{{.Epilogue.Words}}];
	UNROLL for (int r = 0; r < RUNS_AT_ONCE; r++) {
		const idx m = min(ROW_OF(first + r), p.m - 1);
		{{.Split "m" .M}}
		UNROLL for (int piece = 0; piece < 8 / WIDTH; piece++) {
			const idx n = min(COLUMN_OF(first + r), p.n - WIDTH);
			{{.Split "n" .N}}
			{{.Epilogue.Fetch "words[r][piece]"}}
		}
	}
	UNROLL for (int r = 0; r < RUNS_AT_ONCE; r++) {
		const int run = first + r;
		sum_t picked[8];
		pick_run(picked, sums[run / (TEAM_N / 16)], run % (TEAM_N / 16) / 2, run % 2);
		{{- if .Product.TransposedB}}
		gather_spans(picked, SPAN);
		{{- end}}
		const idx m = ROW_OF(run);
		{{.Split "m" .M}}
		UNROLL for (int piece = 0; piece < 8 / WIDTH; piece++) {
			const idx n = COLUMN_OF(run);
			{{.Split "n" .N}}
			if (m < p.m && n < p.n) {{.Epilogue.Store "words[r][piece]"}}
		}
	}
}
{{end}}
