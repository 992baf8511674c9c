{{define "reduce"}}
// A team of work-items shares the folded points of a row, which is one kept point or a few side by side. Its members
// are neighbours when memory runs along the folded points, and otherwise neighbours take neighbouring rows.
kernel GROUP_OF({{.Group}}) void reduce(PARAMETERS) {
	enum { GROUP = {{.Group}}, STEPS = {{.Steps}}, RESULTS = {{.KeptLanes}}, LANES = RESULTS * {{.FoldedLanes}} };
	const int item = get_local_id(0);
	{{if eq .Team 1}}
	const int shift = 0, team = 1, member = 0, slots = GROUP, slot = item;
	{{else}}
	const int shift = {{.Int "team_shift" .TeamShift}}, team = 1 << shift, slots = GROUP >> shift;
	{{if .Columns}}
	const int member = (item << shift) / GROUP, slot = item & (slots - 1), spacing = slots;
	{{else}}
	const int member = item & (team - 1), slot = item >> shift, spacing = 1;
	{{end}}
	{{end}}
	const idx row = (idx)get_group_id(0) * slots + slot;
	const bool live = row < {{.Int "rows" .Rows}};
	{{.Split "min(row, p.rows - 1) * RESULTS" .Kept}}
	{{with .RowStart}}
	// The chunks start where memory is aligned. The few points on either side of them are taken singly.
	const idx points = {{$.Size (index $.Folded 0)}}, lead = -({{.}}) & (LANES - 1), chunks = (uidx)(points - lead) / LANES;
	{{end}}
	const idx first = {{.First}}, end = {{.End}};

	{{with .Held}}
	uint held[STEPS][{{.Words}}] = { 0 };
	{{if $.Stashed}}local uint stash[{{$.Stashed}}][{{.Words}}][GROUP];{{end}}
	{{template "each round" $}}
		{{template "each step" $}}
			if (inside) {
				{{.Fetch "held[s]"}}
			}
		}
		{{if $.Stashed}}
		{{template "each step" $}}
			UNROLL for (int w = 0; w < {{.Words}}; w++) if (inside) stash[chunk >> shift][w][item] = held[s][w];
		}
		{{end}}
	}
	{{if $.Ahead}}
	// This group has its compute unit to itself, so memory would idle during the passes. It fetches for a later one.
	if (row + {{$.Int "ahead" $.Ahead}} < p.rows) {
		{{$.Split "row + p.ahead" $.Kept}}
		{{template "each round" $}}
			{{template "each step" $}}
				if (inside) {
					{{.Foresee}}
				}
			}
		}
	}
	{{end}}
	{{end}}

	{{range $pass := .Passes}}
	{{range .Folds}}
	{{.Type}} {{.Name}}[RESULTS];
	UNROLL for (int e = 0; e < RESULTS; e++) {{.Name}}[e] = {{.Start}};
	{{if gt $.Team 1}}local {{.Type}} shared_{{.Name}}[RESULTS][GROUP];{{end}}
	{{end}}
	{{if $.RowStart}}
	{{template "each end point" $}}
		uint raw[{{.Ends.Words}}];
		{{.Ends.Fetch "raw"}}
		{{.Ends.Compute "raw"}}
		{{range $i, $fold := .Folds}}
		{{.Name}}[0] = y{{$i}};
		{{end}}
	}
	{{end}}
	{{template "each round" $}}
		uint raw[STEPS][{{.Body.Words}}]{{if $.Held}} = { 0 }{{end}};
		{{template "each step" $}}
			if (inside) {
				{{template "unstash" $}}
				{{.Body.Fetch "raw[s]"}}
			}
		}
		{{template "each step" $}}
			{{/* Without a branch, the compiler can reuse in later passes what this one computes. */}}
			{{if not $.Held}}if (inside){{end}}
			UNROLL for (int e = 0; e < LANES; e++) {
				{{.Body.Compute "raw[s]"}}
				{{range $i, $fold := .Folds}}
				if (inside) {{.Name}}[{{$.Lane}}] = y{{$i}};
				{{end}}
			}
		}
	}
	{{if $.AcrossWarps}}{{template "combine warps" .Folds}}{{else if gt $.Team 1}}{{template "combine" .Folds}}{{end}}
	{{end}}

	{{with .Sweep}}
	{{if $.RowStart}}
	{{template "each end point" $}}
		uint raw[{{$.Ends.Words}}];
		{{$.Ends.Fetch "raw"}}
		{{$.Ends.Store "raw"}}
	}
	{{end}}
	{{template "each round" $}}
		uint raw[STEPS][{{.Words}}];
		{{template "each step" $}}
			if (inside) {
				{{template "unstash" $}}
				{{.Fetch "raw[s]"}}
			}
		{{/* Loads that hit the cache are not worth the registers that it takes to start them all early. */}}
		{{if not $.Cached}}
		}
		{{template "each step" $}}
		{{end}}
			if (inside) {{.Store "raw[s]"}}
		}
	}
	{{end}}

	{{with .Once}}
	if (live && member == 0) {
		uint raw[{{.Words}}];
		{{.Fetch "raw"}}
		{{.Store "raw"}}
	}
	{{end}}
}
{{end}}

{{define "each round"}}
{{if .OneRound}}
{
	const idx base = first + member;
{{else}}
ROLLED for (idx base = first + member; base < end; base += STEPS * team) {
{{end}}
{{end}}

{{define "unstash"}}
{{if .Stashed}}UNROLL for (int w = 0; w < {{.Held.Words}}; w++) held[s][w] = stash[chunk >> shift][w][item];{{end}}
{{end}}

{{define "each step"}}
UNROLL for (int s = 0; s < STEPS; s++) {
	const idx chunk = base + s * team;
	{{.Split (print (and .RowStart "lead + ") "chunk * " .FoldedLanes) .Folded}}
	const bool inside = live && chunk < end && {{.Inside .Bounds}};
{{end}}

{{define "each end point"}}
ROLLED for (idx point = member; live && first == 0 && point < points - chunks * LANES; point += team) {
	{{.Split "point < lead ? point : point + chunks * LANES" .Folded}}
{{end}}

{{/* Leaves every member of a team, whose work-items are spacing apart, with the same results of some folds. */}}
{{define "combine"}}
#if WARP > 1
ROLLED for (int distance = spacing; distance < min(spacing * team, WARP); distance *= 2) {{template "exchange" .}}
#endif
ROLLED for (int distance = max(spacing, WARP); distance < spacing * team; distance *= 16) {
	UNROLL for (int e = 0; e < RESULTS; e++) {
		{{range .}}
		shared_{{.Name}}[e][item] = {{.Name}}[e];
		{{.Name}}[e] = {{.Start}};
		{{end}}
	}
	barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
	const int reach = min(spacing * team, 16 * distance), leader = item & ~(reach - distance);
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

{{/* Does the same with one barrier, for a team that is several whole warps. */}}
{{define "combine warps"}}
UNROLL for (int distance = 1; distance < WARP; distance *= 2) {{template "exchange" .}}
{{range .}}
if (item % WARP == 0) shared_{{.Name}}[0][item / WARP] = {{.Name}}[0];
{{end}}
barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
{{range .}}
{{.Name}}[0] = shared_{{.Name}}[0][(item - member) / WARP + (item & (team / WARP - 1))];
{{end}}
ROLLED for (int distance = 1; distance < team / WARP; distance *= 2) {{template "exchange" .}}
{{end}}

{{define "exchange"}}{
	UNROLL for (int e = 0; e < RESULTS; e++) {
		{{range .}}
		const {{.Type}} other_{{.Name}} = exchange_{{.Type}}({{.Name}}[e], distance);
		{{.Add "e" (print "other_" .Name)}}
		{{end}}
	}
}
{{end}}
