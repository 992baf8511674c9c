{{/*
Adds a product to the sums of each work-item, which has the coordinates down and across in its group. While the
group multiplies one slice of the operands in local memory, the next is on its way to registers. With double
buffering, one barrier for each slice is enough.
*/}}
{{define "product"}}
{
	{{range .Operands}}
	uint {{.Name}}_raw[{{.Steps}}][{{.Body.Words}}];
	bool {{.Name}}_inside[{{.Steps}}];
	{{end}}
	idx start = first;
	{{range .Operands}}{{template "fetch slice" .}}{{end}}
	ROLLED for (int side = 0; start < end; side ^= 1) {
		{{range .Operands}}{{template "store slice" .}}{{end}}
		{{if not .Eager}}barrier(CLK_LOCAL_MEM_FENCE);{{end}}
		local const {{.Type}} *a = {{.A.Slice}} + 4 * down, *b = {{.B.Slice}} + 4 * across;
		start += {{.Depth}};
		{{range .Operands}}{{template "fetch slice" .}}{{end}}
		{{if .Eager}}barrier(CLK_LOCAL_MEM_FENCE);{{end}}
		UNROLL for (int k = 0; k < {{.Depth}}; k++) {
			{{.Type}} x[{{.ItemRows}}];
			{{.Type}}4 y[{{.ItemColumns}} / 4];
			HOT for (int i = 0; i < {{.ItemRows}}; i += 4) {
				const {{.Type}}4 four = *(local const {{.Type}}4 *)(a + {{.A.Row "k"}} + i * {{.Down}});
				x[i] = four.s0, x[i + 1] = four.s1, x[i + 2] = four.s2, x[i + 3] = four.s3;
			}
			HOT for (int j = 0; j < {{.ItemColumns}} / 4; j++) {
				y[j] = *(local const {{.Type}}4 *)(b + {{.B.Row "k"}} + j * 4 * {{.Across}});
			}
			HOT for (int i = 0; i < {{.ItemRows}}; i++) {
				HOT for (int j = 0; j < {{.ItemColumns}} / 4; j++) {{.Sums}}[i][j] += x[i] * y[j];
			}
		}
	}
	barrier(CLK_LOCAL_MEM_FENCE);
}
{{end}}

{{define "each chunk"}}
UNROLL for (int s = 0; s < {{.Steps}}; s++) {
	const uint at = (item + s * {{.Group}}) * {{.Body.Width}};
	{{if .AlongK}}
	const int line = at / {{.Depth}}, k = at % {{.Depth}};
	{{else}}
	const int line = at % {{.Extent}}, k = at / {{.Extent}};
	{{end}}
	if ({{.Steps}} * {{.Group}} * {{.Body.Width}} > {{.Extent}} * {{.Depth}} && at >= {{.Extent}} * {{.Depth}}) continue;
	{{.Split (printf "min(%s + line, %s)" .Origin (.Int (print .Name "_last") .Last)) .Axes}}
	{{.Split "start + k" .K}}
{{end}}

{{define "fetch slice"}}
{{template "each chunk" .}}
	{{.Name}}_inside[s] = start + k < end && {{.Inside .Bounds}};
	UNROLL for (int w = 0; w < {{.Body.Words}}; w++) {{.Name}}_raw[s][w] = 0;
	if ({{.Name}}_inside[s]) {
		{{.Body.Fetch (print .Name "_raw[s]")}}
	}
}
{{end}}

{{define "store slice"}}
{{template "each chunk" .}}
	{{.Type}} values[{{.Body.Width}}] = { 0 };
	{{if not .Plain}}if ({{.Name}}_inside[s]){{end}}
	UNROLL for (int e = 0; e < {{.Body.Width}}; e++) {
		{{.Body.Compute (print .Name "_raw[s]")}}
		values[e] = {{if .Ragged}}start + k + e >= end ? 0 : {{end}}y0;
	}
	local {{.Type}} *to = {{.Slice}} + {{.Row "k"}} + line;
	{{if .AlongK}}
	UNROLL for (int e = 0; e < {{.Body.Width}}; e++) to[{{.Row "e"}}] = values[e];
	{{else if ge .Body.Width 4}}
	UNROLL for (int e = 0; e < {{.Body.Width}}; e += 4) {
		*(local {{.Type}}4 *)(to + e) = ({{.Type}}4)(values[e], values[e + 1], values[e + 2], values[e + 3]);
	}
	{{else}}
	UNROLL for (int e = 0; e < {{.Body.Width}}; e++) to[e] = values[e];
	{{end}}
}
{{end}}
