{{define "map"}}
// Each work-item takes a few chunks of lanes, a work-group apart. It loads them all before it computes any.
kernel GROUP_OF({{.Group}}) void map(PARAMETERS) {
	enum { GROUP = {{.Group}}, STEPS = {{.Steps}}, LANES = {{.Body.Width}} };
	const idx first = (idx)get_group_id(0) * (GROUP * STEPS) + (idx)get_local_id(0);
	uint raw[STEPS][{{.Body.Words}}];
	UNROLL for (int s = 0; s < STEPS; s++) {
		if (first + s * GROUP < {{.Int "chunks" .Chunks}}) {
			{{.Split "(first + s * GROUP) * LANES" .Axes}}
			{{.Body.Fetch "raw[s]"}}
		}
	}
	UNROLL for (int s = 0; s < STEPS; s++) {
		if (first + s * GROUP < p.chunks) {
			{{.Split "(first + s * GROUP) * LANES" .Axes}}
			{{.Body.Store "raw[s]"}}
		}
	}
}
{{end}}

{{define "transpose"}}
// A work-group reads a tile along y, and writes it along x.
kernel GROUP_OF({{.Group}}) void transpose(PARAMETERS) {
	enum { GROUP = {{.Group}}, WIDTH = {{.X.Tile}}, HEIGHT = {{.Y.Tile}}, LOADS = {{.Loads}}, STORES = {{.Storings}} };
	{{range $i, $type := .Staged}}
	local {{$type}} tile{{$i}}[HEIGHT][WIDTH + 1];
	{{end}}
	const idx group = get_group_id(0), strip = {{.Divide "group" "x_tiles" .X.Tiles}};
	const idx outer = {{.Divide "strip" "y_tiles" .Y.Tiles}};
	const idx left = (group - strip * {{.Int "x_tiles" .X.Tiles}}) * WIDTH;
	const idx top = (strip - outer * {{.Int "y_tiles" .Y.Tiles}}) * HEIGHT;
	{{.Split "outer" .Outer}}

	uint raw[LOADS][{{.Read.Words}}];
	UNROLL for (int s = 0; s < LOADS; s++) {
		const uint at = (get_local_id(0) + s * GROUP) * {{.Read.Width}}, x = at / HEIGHT, y = at % HEIGHT;
		{{template "within tile" .}} {
			{{.Read.Fetch "raw[s]"}}
		}
	}
	UNROLL for (int s = 0; s < LOADS; s++) {
		const uint at = (get_local_id(0) + s * GROUP) * {{.Read.Width}}, x = at / HEIGHT, y = at % HEIGHT;
		{{template "within tile" .}} {
			UNROLL for (int e = 0; e < {{.Read.Width}}; e++) {
				{{.Read.Compute "raw[s]"}}
				{{range $i, $type := .Staged}}
				tile{{$i}}[y + e][x] = y{{$i}};
				{{end}}
			}
		}
	}
	barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
	UNROLL for (int s = 0; s < STORES; s++) {
		const uint at = (get_local_id(0) + s * GROUP) * {{.Write.Width}}, x = at % WIDTH, y = at / WIDTH;
		{{template "within tile" .}} {
			uint others[{{.Write.Words}}];
			{{.Write.Fetch "others"}}
			{{.Write.Store "others"}}
		}
	}
}
{{end}}

{{define "within tile"}}
const idx i{{.X.Axis}} = left + x, i{{.Y.Axis}} = top + y;
if (i{{.X.Axis}} < {{.Size .X.Axis}} && i{{.Y.Axis}} < {{.Size .Y.Axis}})
{{- end}}
