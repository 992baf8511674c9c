{{define "attend"}}
#define QUARTER(v, i) ((i) == 0 ? (v).s0 : (i) == 1 ? (v).s1 : (i) == 2 ? (v).s2 : (v).s3)
{{.Guards}}
{{$t := .Scores}}
// A work-group takes a tile of queries through the keys, a tile at a time. For each query it keeps the greatest
// score so far, and the total and the sums of values in weights that are relative to that score.
kernel GROUP_OF({{$t.Group}}) void attend(PARAMETERS) {
	enum { GROUP = {{$t.Group}}, DOWN = {{$t.Down}}, ACROSS = {{$t.Across}}, RESULTS = {{$t.ItemRows}} };
	enum { QUERIES = {{$t.Rows}}, KEYS = {{$t.Columns}}, QUADS = {{.Mix.ItemColumns}} / 4 };
	local float4 memory[{{.Slices}} / 4], weights[KEYS][QUERIES / 4 + 1];
	local float shared_new_max[RESULTS][GROUP];
	#define shared_total shared_new_max
	local float *query_slices = (local float *)memory, *value_slices = query_slices;
	local float *key_slices = query_slices + 2 * {{$t.SliceSize $t.Rows}};
	const int item = get_local_id(0), down = item / ACROSS, across = item % ACROSS, subgroup = ACROSS, spacing = 1;
	#define QUERY(i) (query_origin + (i) / 4 * 4 * DOWN + 4 * down + (i) % 4)

	// The last queries go first, because under a causal mask they have the most keys.
	const idx group = get_group_id(0), strip = {{.Divide "group" "value_tiles" .ValueTiles}};
	const idx batch = {{.Divide "strip" "query_tiles" .QueryTiles}};
	const idx query_origin = ((batch + 1) * {{.Int "query_tiles" .QueryTiles}} - 1 - strip) * QUERIES;
	const idx value_origin = (group - strip * {{.Int "value_tiles" .ValueTiles}}) * {{.Mix.Columns}};
	{{.Split "batch" .Batch}}
	idx length = {{.Size .Key}}{{if .Causal}}, diagonal = {{.Int "diagonal" .Diagonal}}{{end}};
	{{with .Start}}
	{
		{{.Evaluate}}
		diagonal += clamp(y0, 0L, (long)length);
	}
	{{end}}
	{{with .Length}}
	{
		{{.Evaluate}}
		length = clamp(y0, 0L, (long)length);
	}
	{{end}}
	{{if .Causal}}
	// A hidden value that is not finite turns its weight of zero into NaN. Where that may have happened, each query
	// has a further pass of its own, which reads no hidden value.
	local int repeats;
	if (item == 0) repeats = 0;
	barrier(CLK_LOCAL_MEM_FENCE);
	ROLLED for (int pass = 0; pass <= repeats; pass++) {
	const idx keys = min(length, query_origin + (pass == 0 ? QUERIES : pass) + diagonal);
	bool has_nan = false;
	{{else}}
	const idx keys = length;
	{{end}}
	{{if .Window}}
	const idx first_key = max(query_origin + max(pass, 1) + diagonal, {{.Int "window" .Window}}) - p.window;
	{{else}}
	const idx first_key = 0;
	{{end}}

	float row_max[RESULTS], total[RESULTS];
	float4 sums[RESULTS][QUADS];
	UNROLL for (int i = 0; i < RESULTS; i++) {
		row_max[i] = -INFINITY, total[i] = 0;
		UNROLL for (int j = 0; j < QUADS; j++) sums[i][j] = 0;
	}
	{{with .Sink}}
	{
		{{.Evaluate}}
		// The items of a row add up their totals at the end, so only one counts the sink.
		UNROLL for (int i = 0; i < RESULTS; i++) row_max[i] = y0, total[i] = across > 0 || y0 == -INFINITY ? 0 : y0 - y0 + 1;
	}
	{{end}}
	ROLLED for (idx key_origin = first_key; key_origin < keys; key_origin += KEYS) {
		float4 scores[RESULTS][1];
		UNROLL for (int i = 0; i < RESULTS; i++) scores[i][0] = 0;
		{
			const idx first = 0, end = {{.Size .Depth}};
			{{template "product" .Scores}}
		}

		float masked[RESULTS][4], new_max[RESULTS];
		UNROLL for (int i = 0; i < RESULTS; i++) {
			new_max[i] = row_max[i];
			UNROLL for (int j = 0; j < 4; j++) {
				// Points beyond an edge repeat the last, so that no load waits behind a branch.
				const idx key = key_origin + 4 * across + j;
				const idx i{{.Query}} = min(QUERY(i), {{.Size .Query}} - 1), i{{.Key}} = min(key, keys - 1);
				uint raw[{{.Scoring.Words}}];
				{{.Scoring.Fetch "raw"}}
				{{.Scoring.Compute "raw"}}
				masked[i][j] = key < keys {{if .Causal}}&& key <= QUERY(i) + diagonal {{end}}? y0 : -INFINITY;
				{{if .Window}}
				if (QUERY(i) + diagonal - key >= p.window) masked[i][j] = -INFINITY;
				{{end}}
				new_max[i] = max_nan(new_max[i], masked[i][j]);
			}
		}
		{{template "combine" .Maxima}}
		UNROLL for (int i = 0; i < RESULTS; i++) {
			const float base = new_max[i] == -INFINITY ? 0 : new_max[i], rescale = exponential(row_max[i] - base);
			row_max[i] = new_max[i], total[i] *= rescale;
			UNROLL for (int j = 0; j < QUADS; j++) sums[i][j] *= GUARDED(rescale);
			UNROLL for (int j = 0; j < 4; j++) {
				const float weight = exponential(masked[i][j] - base);
				total[i] += weight, masked[i][j] = GUARDED(weight);
			}
		}
		UNROLL for (int i = 0; i < RESULTS; i += 4) {
			UNROLL for (int j = 0; j < 4; j++) {
				weights[4 * across + j][i / 4 * DOWN + down] =
					(float4)(masked[i][j], masked[i + 1][j], masked[i + 2][j], masked[i + 3][j]);
			}
		}
		const idx first = key_origin, end = min(first + KEYS, keys);
		{{template "product" .Mix}}
	}

	{{template "combine" .Totals}}
	UNROLL for (int i = 0; i < RESULTS; i++) {
		const float scale = INVERSE(total[i]);
		{{if .Causal}}
		if (pass > 0 && QUERY(i) != query_origin + pass - 1) continue;
		UNROLL for (int j = 0; j < QUADS; j++) has_nan |= pass == 0 && scale == scale && any(sums[i][j] != sums[i][j]);
		{{end}}
		UNROLL for (int j = 0; j < 4 * QUADS; j += {{.Result.Width}}) {
			const idx i{{.Query}} = QUERY(i), i{{.ValueDepth}} = value_origin + j / 4 * 4 * ACROSS + 4 * across + j % 4;
			if (i{{.Query}} < {{.Size .Query}} && i{{.ValueDepth}} < {{.Size .ValueDepth}}) {{.Result.Store "none"}}
		}
	}
	{{if .Causal}}
	if (has_nan) atomic_max(&repeats, QUERIES);
	barrier(CLK_LOCAL_MEM_FENCE);
	}
	{{end}}
}
{{end}}
