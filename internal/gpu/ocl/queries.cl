{{define "attend_queries"}}
{{.Guards}}
#define EACH_ROW UNROLL for (int r = 0; r < ROWS; r++)
#define EACH_STEP UNROLL for (int s = 0; s < STEPS; s++)
#define EACH_SUM UNROLL for (int e = 0; e < SUMS; e++)
// A work-group takes some rows through a part of their keys: see queriesKernel.
kernel GROUP_OF({{.Group}}) void attend_queries(PARAMETERS) {
	enum { GROUP = {{.Group}}, SUBGROUP = {{.Subgroup}}, SUBGROUPS = GROUP / SUBGROUP, STEPS = {{.Steps}} };
	enum { ROWS = {{.Rows}}, PARTS = {{.Parts}}, LANES = {{.Keys.Width}}, SUMS = {{.Values.Width}}, STATE = {{.StateSize}} };
	// A team is the subgroups that merge their states without local memory.
	enum { TEAM = WARP > SUBGROUP ? WARP : SUBGROUP, STATES = GROUP / TEAM, RESULTS = STEPS * ROWS };
	local float states[ROWS * STATES * STATE], shared_dots[WARP > 1 ? 1 : RESULTS][WARP > 1 ? 1 : GROUP];
	const int item = get_local_id(0), rank = item & (SUBGROUP - 1), slot = (uint)item / SUBGROUP, subgroup = SUBGROUP, spacing = 1;
	const idx part = get_group_id(0) % PARTS, first_row = get_group_id(0) / PARTS * ROWS;
	const idx i{{.Depth}} = rank * LANES, i{{.ValueDepth}} = rank * SUMS;
	const bool in_key = i{{.Depth}} < {{.Size .Depth}}, in_value = i{{.ValueDepth}} < {{.Size .ValueDepth}};
	{{.Split "first_row" .RowAxes}}
	AWAIT_INPUTS;

	long length = {{.Size .Key}}{{if .Causal}}, diagonal = {{.Int "diagonal" .Diagonal}}{{end}};
	{{with .Start}}
	{
		{{.Evaluate}}
		{{if $.Causal}}diagonal += clamp(y0, 0L, length);{{end}}
	}
	{{end}}
	{{with .Length}}
	{
		{{.Evaluate}}
		length = clamp(y0, 0L, length);
	}
	{{end}}
	float queries[ROWS][LANES], peaks[ROWS], totals[ROWS], sums[ROWS][SUMS];
	idx firsts[ROWS], ends[ROWS], first = length, end = 0; // of the keys that a row sees, and that any does
	EACH_ROW {
		{{.Split "first_row + r" .RowAxes}}
		firsts[r] = {{if .Window}}clamp(i{{.Query}} + diagonal + 1 - {{.Int "window" .Window}}, 0L, length){{else}}0{{end}};
		ends[r] = {{if .Causal}}clamp(i{{.Query}} + diagonal + 1, 0L, length){{else}}length{{end}};
		first = min(first, firsts[r]), end = max(end, ends[r]);
		peaks[r] = -INFINITY, totals[r] = 0;
		EACH_SUM sums[r][e] = 0;
		uint raw[{{.Queries.Words}}] = { 0 };
		if (in_key) {
			{{.Queries.Fetch "raw"}}
		}
		UNROLL for (int e = 0; e < LANES; e++) {
			{{.Queries.Compute "raw"}}
			queries[r][e] = y0;
		}
	}
	const idx share = (end - first + PARTS - 1) / PARTS;
	first += part * share, end = min(end, first + share);

	#define KEY (base + s * SUBGROUPS + slot)
	#define IS_SEEN (KEY < end && firsts[r] <= KEY && KEY < ends[r])
	ROLLED for (idx base = first; base < end; base += STEPS * SUBGROUPS) {
		uint keys[STEPS][{{.Keys.Words}}] = { 0 }, values[STEPS][{{.Values.Words}}] = { 0 };
		EACH_STEP if (KEY < end && in_key) {
			const idx i{{.Key}} = KEY;
			{{.Keys.Fetch "keys[s]"}}
		}
		EACH_STEP if (KEY < end && in_value) {
			const idx i{{.Key}} = KEY;
			{{.Values.Fetch "values[s]"}}
		}
		float dots[RESULTS] = { 0 };
		EACH_STEP UNROLL for (int e = 0; e < LANES; e++) {
			{{.Keys.Compute "keys[s]"}}
			EACH_ROW dots[s * ROWS + r] += queries[r][e] * y0;
		}
		{{template "combine" .Dots}}
		EACH_ROW {
			{{.Split "first_row + r" .RowAxes}}
			float peak = peaks[r];
			EACH_STEP {
				const idx i{{.Key}} = min(KEY, end - 1);
				{{.Scoring.Evaluate}}
				dots[s * ROWS + r] = IS_SEEN ? y0 : -INFINITY;
				peak = max_nan(peak, dots[s * ROWS + r]);
			}
			{{template "raise peak"}}
			EACH_STEP if (IS_SEEN) { // a weight of zero would not hide a value that is not finite
				const float weight = exponential(dots[s * ROWS + r] - level);
				totals[r] += weight;
				EACH_SUM {
					{{.Values.Compute "values[s]"}}
					sums[r][e] += GUARDED(weight) * y0;
				}
			}
		}
	}

	EACH_ROW {
		float peak = peaks[r];
		UNROLL for (int distance = SUBGROUP; distance < TEAM; distance *= 2) peak = max_nan(peak, shuffle_xor_float(peak, distance));
		{{template "raise peak"}}
		UNROLL for (int distance = SUBGROUP; distance < TEAM; distance *= 2) {
			totals[r] += shuffle_xor_float(totals[r], distance);
			EACH_SUM sums[r][e] += shuffle_xor_float(sums[r][e], distance);
		}
		local float *state = states + (r * STATES + item / TEAM) * STATE;
		if (item % TEAM == 0) state[0] = peak, state[1] = totals[r];
		if (item % TEAM < SUBGROUP) EACH_SUM state[2 + rank * SUMS + e] = sums[r][e];
	}
	barrier(CLK_LOCAL_MEM_FENCE);
	ROLLED for (uint at = item; at < ROWS * (STATE - 2); at += GROUP) {
		const idx row = first_row + at / (STATE - 2), column = at % (STATE - 2);
		local const float *merged = states + at / (STATE - 2) * STATES * STATE;
		{{if eq .Parts 1}}
		{{template "store row" .}}
		{{else}}
		const float sink = -INFINITY;
		{{template "merge states"}}
		global float *state = {{.States}} + ((long)row * PARTS + part) * STATE;
		if (column == 0) state[0] = peak, state[1] = total;
		state[2 + column] = sum;
		{{end}}
	}
}
{{end}}

{{define "merge_parts"}}
{{.Guards}}
// A work-group merges the states that the parts of the keys left for a row.
kernel GROUP_OF({{.Group}}) void merge_parts(PARAMETERS) {
	enum { STATES = {{.Parts}}, STATE = {{.StateSize}} };
	LET_NEXT_START; // this kernel is too short to hide the first loads of the next
	const idx row = get_group_id(0);
	global const float *merged = {{.States}} + (long)row * STATES * STATE;
	AWAIT_INPUTS;
	ROLLED for (idx column = get_local_id(0); column < STATE - 2; column += {{.Group}}) {
		{{template "store row" .}}
	}
}
{{end}}

{{/* Makes the weights of row r relative to a new peak. While it has no finite score, they are zeros rather than NaN. */}}
{{define "raise peak"}}
const float level = peak == -INFINITY ? 0 : peak, rescale = exponential(peaks[r] - level);
peaks[r] = peak, totals[r] *= rescale;
EACH_SUM sums[r][e] *= GUARDED(rescale);
{{end}}

{{/* Gives the peak, the total and a column's sum, of a sink and the states from merged on. */}}
{{define "merge states"}}
float peak = sink;
UNROLL for (int i = 0; i < STATES; i++) peak = max_nan(peak, merged[i * STATE]);
const float level = peak == -INFINITY ? 0 : peak;
float total = exponential(sink - level), sum = 0;
UNROLL for (int i = 0; i < STATES; i++) {
	const float weight = exponential(merged[i * STATE] - level);
	total += weight * merged[i * STATE + 1], sum += GUARDED(weight) * merged[i * STATE + 2 + column];
}
{{end}}

{{define "store row"}}
{{.Split "row" .RowAxes}}
const idx i{{.ValueDepth}} = column;
float sink = -INFINITY;
{{with .Sink}}
{
	{{.Evaluate}}
	sink = y0;
}
{{end}}
{{template "merge states"}}
if (column < {{.Size .ValueDepth}}) {{.Result.Store "none"}}
{{end}}
