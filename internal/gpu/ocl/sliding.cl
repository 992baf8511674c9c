{{define "slide"}}
// A work-item computes POINTS neighbouring results for a chunk of channels, one row of their windows at a time.
kernel GROUP_OF({{.Group}}) void slide(PARAMETERS) {
	enum { POINTS = {{.Points}}, TAPS = {{.Taps}}, SPAN = {{.Span}}, LANES = {{.Update.Width}} };
	enum { STRIDE = {{.KeptStep}}, DILATION = {{.FoldedStep}} };
	const idx item = get_global_id(0);
	if (item >= {{.Int "items" .Items}}) return;
	const idx strip = {{.Divide "item" "channels" .Channels}}, outer = {{.Divide "strip" "slides" .Slides}};
	const idx first = (strip - outer * {{.Int "slides" .Slides}}) * POINTS;
	{{.Split (printf "(item - strip * %s) * LANES" (.Int "channels" .Channels)) .Inner}}
	{{.Split "outer" .Outer}}
	const idx left = {{.Int "offset" .Bound.Offset}} + first * STRIDE, count = {{.Builder.Size .Kept}} - first;
	const idx width = min({{.Int "width" .Bound.Size}}, left + (count - 1) * STRIDE + (TAPS - 1) * DILATION + 1);

	{{range .Folds}}
	{{.Type}} {{.Name}}[POINTS * LANES];
	UNROLL for (int e = 0; e < POINTS * LANES; e++) {{.Name}}[e] = {{.Start}};
	{{end}}
	ROLLED for (idx row = 0; row < {{.Int "rows" (.Volume .Rows)}}; row++) {
		{{.Split "row" .Rows}}
		if (!({{.Inside .Others}})) continue;
		uint source[SPAN][{{.Source.Words}}] = { 0 }, weights[TAPS][{{.Weights.Words}}] = { 0 };
		{{template "each tap" .}}
			// An earlier point has loaded this position if one of its later taps falls on it.
			const bool is_first_use = point < {{.Period}} || tap + {{.Period}} * STRIDE / DILATION >= TAPS;
			if (is_first_use && inside) {
				{{.Source.Fetch "source[n]"}}
			}
		}
		UNROLL for (int tap = 0; tap < TAPS; tap++) {
			const idx i{{.Folded}} = tap;
			{{.Weights.Fetch "weights[tap]"}}
		}
		{{template "each tap" .}}
			UNROLL for (int e = 0; e < LANES; e++) {
				{{.Update.Compute ""}}
				{{range $i, $fold := .Folds}}
				if (inside) {{.Name}}[point * LANES + e] = y{{$i}};
				{{end}}
			}
		}
	}
	UNROLL for (int point = 0; point < POINTS; point++) {
		if (point < count) {
			const idx i{{.Kept}} = first + point;
			uint raw[{{.Result.Words}}];
			{{.Result.Fetch "raw"}}
			{{.Result.Store "raw"}}
		}
	}
}
{{end}}

{{define "each tap"}}
UNROLL for (int pair = 0; pair < POINTS * TAPS; pair++) {
	const int point = pair / TAPS, tap = pair % TAPS, n = point * STRIDE + tap * DILATION;
	const idx i{{.Kept}} = first + point, i{{.Folded}} = tap;
	const bool inside = left + n >= 0 && left + n < width;
{{end}}
