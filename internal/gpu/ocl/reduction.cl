{{define "reduce"}}
{{if .Shared}}{{template "posts"}}{{end}}
// A subgroup of work-items shares the folded points of a row, and rank numbers them: see reductionLayout.
kernel GROUP_OF({{.Group}}) void reduce(PARAMETERS) {
	enum { GROUP = {{.Group}}, STEPS = {{.Steps}}, RESULTS = {{.KeptLanes}}, LANES = RESULTS * {{.FoldedLanes}} };
	const int item = get_local_id(0);
	{{if .Parts}}
	const int subgroup = GROUP, rank = item, spacing = 1;
	{{else if eq .Subgroup 1}}
	const int shift = 0, subgroup = 1, rank = 0, group_rows = GROUP;
	const int group_row = {{if and .Source (.Source.Interleaves .Steps)}}item % 32 * 2 + item / 32{{else}}item{{end}};
	{{else}}
	const int shift = {{.Int "subgroup_shift" .SubgroupShift}}, subgroup = 1 << shift, group_rows = GROUP >> shift;
	{{if .Columns}}
	const int rank = (item << shift) / GROUP, group_row = item & (group_rows - 1), spacing = group_rows;
	{{else}}
	const int rank = item & (subgroup - 1), group_row = item >> shift, spacing = 1;
	{{end}}
	{{end}}
	{{if .Parts}}
	const idx row = {{.Divide "get_group_id(0)" "parts" .Parts}}, part = get_group_id(0) - row * {{.Int "parts" .Parts}};
	{{else}}
	const idx row = (idx)get_group_id(0) * group_rows + group_row, part = 0;
	{{end}}
	const idx rows = {{.Int "rows" .Rows}};
	const bool live = {{if .Parts}}true{{else}}row < rows{{end}};
	{{.Split "min(row, rows - 1) * RESULTS" .Kept}}
	{{template "find chunks" .}}

	{{with .Source}}
	const idx group_start = (row - group_row) * STEPS, group_points = min(p.rows - (row - group_row), (idx)GROUP) * STEPS;
	{{template "declare stage" .}}
	{{template "declare stage" $.Result}}
	{{template "each staged vector" .}}
		if (at < vectors) staged_source[at] = ((global const uint4 *)start)[at];
	}
	{{template "each staged point" .}} ((local {{.Word}} *)staged_source)[at] = ((global const {{.Word}} *)start)[at];
	}
	barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
	{{end}}

	{{template "fill caches" .}}
	{{template "passes" .}}
	{{with .Shared}}{{template "combine parts" .}}{{end}}

	{{template "sweep" .}}

	{{with .Result}}
	barrier(CLK_LOCAL_MEM_FENCE);
	{{template "each staged vector" .}}
		if (at < vectors) ((global uint4 *)start)[at] = staged_result[at];
	}
	{{template "each staged point" .}} ((global {{.Word}} *)start)[at] = ((local {{.Word}} *)staged_result)[at];
	}
	{{end}}

	{{template "store once" .}}
}
{{end}}

{{define "find chunks"}}
{{with .RowStart}}
// The chunks start where memory is aligned. The few points on either side of them are peeled, and taken singly.
const idx points = {{$.Size (index $.Folded 0)}}, peeled = -({{.}}) & (LANES - 1), chunks = (uidx)(points - peeled) / LANES;
{{end}}
const idx first = {{.First}}, end = {{.End}};
{{end}}

{{define "fill caches"}}
{{with .PeeledCache}}
uint ends[{{$.PeeledSteps}}][{{.Words}}];
{{template "each peeled point" $}}
	{{.Fetch "ends[s]"}}
}
{{end}}
{{with .Cache}}
uint cached[STEPS][{{.Words}}] = { 0 };
{{if $.LocalChunks}}local uint local_cache[{{$.LocalChunks}}][{{.Words}}][GROUP];{{end}}
{{template "each round" $}}
	{{template "each step" $}}
		if (inside) {
			{{.Fetch "cached[s]"}}
		}
	}
	{{if $.LocalChunks}}
	{{template "each step" $}}
		UNROLL for (int w = 0; w < {{.Words}}; w++) if (inside) local_cache[chunk >> shift][w][item] = cached[s][w];
	}
	{{end}}
}
{{if $.PrefetchRows}}
// Memory would idle while the group computes or waits, so it fetches for a later one.
if (row + {{$.Int "prefetch_rows" $.PrefetchRows}} < p.rows) {
	{{$.Split "row + p.prefetch_rows" $.Kept}}
	{{template "each round" $}}
		{{template "each step" $}}
			if (inside) {
				{{.Prefetch}}
			}
		}
	}
}
{{end}}
{{end}}
{{end}}

{{define "passes"}}
{{range $pass := .Passes}}
{{range .Folds}}
{{.Type}} {{.Name}}[RESULTS];
UNROLL for (int e = 0; e < RESULTS; e++) {{.Name}}[e] = {{.Start}};
{{if gt $.Subgroup 1}}local {{.Type}} shared_{{.Name}}[RESULTS][GROUP];{{end}}
{{end}}
{{if $.RowStart}}
{{template "each peeled point" $}}
	uint raw[{{.Peeled.Words}}];
	{{.Peeled.Fetch "raw"}}
	{{.Peeled.Compute "raw"}}
	{{range $i, $fold := .Folds}}
	{{.Name}}[0] = y{{$i}};
	{{end}}
}
{{end}}
{{template "each round" $}}
	uint raw[STEPS][{{.Body.Words}}]{{if $.Cache}} = { 0 }{{end}};
	{{template "each step" $}}
		if (inside) {
			{{template "load from local cache" $}}
			{{.Body.Fetch "raw[s]"}}
		}
	}
	{{template "each step" $}}
		{{/* Without a branch, the compiler can reuse in later passes what this one computes. */}}
		{{if $.Cache}}
		{{range .Folds}}{{.Type}} before_{{.Name}}[RESULTS];{{end}}
		UNROLL for (int e = 0; e < RESULTS; e++) { {{range .Folds}}before_{{.Name}}[e] = {{.Name}}[e]; {{end}}}
		{{else}}
		if (inside)
		{{end}}
		UNROLL for (int e = 0; e < LANES; e++) {
			{{.Body.Compute "raw[s]"}}
			{{range $i, $fold := .Folds}}
			{{.Name}}[{{$.Lane}}] = y{{$i}};
			{{end}}
		}
		{{if $.Cache}}
		UNROLL for (int e = 0; e < RESULTS; e++) if (!inside) { {{range .Folds}}{{.Name}}[e] = before_{{.Name}}[e]; {{end}}}
		{{end}}
	}
}
{{if $.AcrossWarps}}{{template "combine warps" .Folds}}{{else if gt $.Subgroup 1}}{{template "combine" .Folds}}{{end}}
{{if $.Parts}}
// This keeps the compiler from holding on to floats, which take more registers than the words that they came from.
UNROLL for (int s = 0; s < STEPS; s++) UNROLL for (int w = 0; w < {{$.Cache.Words}}; w++) asm volatile("" : "+r"(cached[s][w]));
{{end}}
{{end}}
{{end}}

{{define "sweep"}}
{{with .Sweep}}
{{if $.RowStart}}
{{template "each peeled point" $}}
	uint raw[{{$.Peeled.Words}}];
	{{$.Peeled.Fetch "raw"}}
	{{$.Peeled.Store "raw"}}
}
{{end}}
{{template "each round" $}}
	uint raw[STEPS][{{.Words}}];
	{{template "each step" $}}
		if (inside) {
			{{template "load from local cache" $}}
			{{.Fetch "raw[s]"}}
		}
	{{/* Loads that hit the cache are not worth the registers that it takes to start them all early. */}}
	{{if not $.SweepHitsCache}}
	}
	{{template "each step" $}}
	{{end}}
		{{if $.Result}}
		if (inside) {
			{{.Compute "raw[s]"}}
			{{$.Result.Element}} = {{$.Encoded}};
		}
		{{else}}
		if (inside) {{.Store "raw[s]"}}
		{{end}}
	}
}
{{end}}
{{end}}

{{define "declare stage"}}local uint4 {{.Name}}[(GROUP * STEPS * {{.Bits}} + 127) / 128];{{end}}

{{/* Opens a block, and in it a loop. The next template goes on in that block. */}}
{{define "each staged vector"}}
{
	global uchar *start = {{.Start}};
	const int vectors = (uint)group_points / (128 / {{.Bits}});
	UNROLL for (int v = 0; v < (STEPS * {{.Bits}} + 127) / 128; v++) {
		const int at = item + v * GROUP;
{{end}}

{{/* Only the last group can have points past its last whole vector. */}}
{{define "each staged point"}}
const int at = vectors * (128 / {{.Bits}}) + item;
if (at < group_points)
{{- end}}

{{define "store once"}}
{{with .Once}}
if (live && rank == 0 && part == 0) {
	uint raw[{{.Words}}];
	{{.Fetch "raw"}}
	{{.Store "raw"}}
}
{{end}}
{{end}}

{{define "each round"}}
{{if .OneRound}}
{
	const idx base = first + rank;
{{else}}
ROLLED for (idx base = first + rank; base < end; base += STEPS * subgroup) {
{{end}}
{{end}}

{{define "load from local cache"}}
{{if .LocalChunks}}UNROLL for (int w = 0; w < {{.Cache.Words}}; w++) cached[s][w] = local_cache[chunk >> shift][w][item];{{end}}
{{end}}

{{define "each step"}}
UNROLL for (int s = 0; s < STEPS; s++) {
	const idx chunk = base + s * subgroup;
	{{.Split (print (and .RowStart "peeled + ") "chunk * " .FoldedLanes) .Folded}}
	{{if .Source}}
	const bool inside = true; // rows past the last are computed too, and never leave local memory
	{{else}}
	const bool inside = live && chunk < end && {{.Inside .Bounds}};
	{{end}}
{{end}}

{{define "each peeled point"}}
{{if .PeeledCache}}UNROLL{{else}}ROLLED{{end}} for (int s = 0; s < {{.PeeledSteps}}; s++) {
	const idx point = rank + s * subgroup;
	if (!live || first != 0 || point >= points - chunks * LANES) continue;
	{{.Split "point < peeled ? point : point + chunks * LANES" .Folded}}
{{end}}

{{/* Leaves every member of a subgroup, whose work-items are spacing apart, with the same results of some folds. */}}
{{define "combine"}}
#if WARP > 1
ROLLED for (int distance = spacing; distance < min(spacing * subgroup, WARP); distance *= 2) {{template "butterfly" .}}
#endif
ROLLED for (int distance = max(spacing, WARP); distance < spacing * subgroup; distance *= 16) {
	UNROLL for (int e = 0; e < RESULTS; e++) {
		{{range .}}
		shared_{{.Name}}[e][item] = {{.Name}}[e];
		{{.Name}}[e] = {{.Start}};
		{{end}}
	}
	barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
	const int reach = min(spacing * subgroup, 16 * distance), leader = item & ~(reach - distance);
	ROLLED for (int other = leader; other < leader + reach; other += distance) {
		UNROLL for (int e = 0; e < RESULTS; e++) {
			{{range .}}
			const {{.Type}} other_{{.Name}} = shared_{{.Name}}[e][other];
			{{.Add "e" (print "other_" .Name)}}
			{{end}}
		}
	}
	barrier(CLK_LOCAL_MEM_FENCE);
}
{{end}}

{{/* Does the same with one barrier, for a subgroup that is several whole warps. */}}
{{define "combine warps"}}
UNROLL for (int distance = 1; distance < WARP; distance *= 2) {{template "butterfly" .}}
{{range .}}
if (item % WARP == 0) shared_{{.Name}}[0][item / WARP] = {{.Name}}[0];
{{end}}
barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
{{range .}}
{{.Name}}[0] = shared_{{.Name}}[0][(item - rank) / WARP + (item & (subgroup / WARP - 1))];
{{end}}
ROLLED for (int distance = 1; distance < subgroup / WARP; distance *= 2) {{template "butterfly" .}}
{{end}}

{{define "butterfly"}}{
	UNROLL for (int e = 0; e < RESULTS; e++) {
		{{range .}}
		const {{.Type}} other_{{.Name}} = shuffle_xor_{{.Type}}({{.Name}}[e], distance);
		{{.Add "e" (print "other_" .Name)}}
		{{end}}
	}
}
{{end}}
