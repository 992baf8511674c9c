{{define "stages"}}
// Each work-group runs a chain of small loops.
kernel GROUP_OF({{.Group}}) void stages(PARAMETERS) {
	{{template "staged group" .}}
	{{range $group, $chain := .Chains}}
	if (get_group_id(0) == {{$group}}) {
		{{range $i, $stage := $chain}}
		{{if $i}}barrier(CLK_GLOBAL_MEM_FENCE);{{end}}
		{{template "stage" $stage}}
		{{end}}
	}
	{{end}}
}
{{end}}

{{define "staged group"}}
enum { GROUP = {{.Group}}, RESULTS = 1 };
{{.Locals}}
local long exchange[{{.Exchanged}} * GROUP / 8 + 1];
const int item = get_local_id(0), spacing = 1;
{{end}}

{{define "start folds"}}
{{range $i, $fold := .}}
{{.Type}} {{.Name}}[1] = { {{.Start}} };
local {{.Type}} (*shared_{{.Name}})[GROUP] = (local {{.Type}} (*)[GROUP])exchange + {{$i}};
{{end}}
{{end}}

{{/* All of the work-group runs a whole loop. */}}
{{define "stage"}}
{
	const int subgroup = {{.Subgroup}}, rank = item & (subgroup - 1), part = 0;
	{{if .Kept}}
	const bool live = (uint)item / subgroup < {{.Int "rows" .Rows}};
	{{.Split "live ? (uint)item / subgroup : 0" .Kept}}
	{{else}}
	const bool live = item < subgroup;
	{{end}}
	{{with .Meanwhile}}
	{{template "each chunk of a stage" $}}
		{{$.Loads.Prefetch}}
	}
	AWAIT_INPUTS;
	{{end}}
	uint loaded[{{.Steps}}][{{.Loads.Words}}];
	{{template "each chunk of a stage" .}}
		{{.Loads.Fetch "loaded[s]"}}
	}
	{{with .Meanwhile}}{{.Scalars.Fetch "scalars"}}{{end}}
	{{range .Passes}}
	{{template "start folds" .Folds}}
	{{template "each chunk of a stage" $}}
		UNROLL for (int e = 0; e < {{.Body.Width}}; e++) {
			{{.Body.Compute "none"}}
			{{range $i, $fold := .Folds}}
			{{.Name}}[0] = y{{$i}};
			{{end}}
		}
	}
	{{if $.AcrossWarps}}
	{{template "combine warps" .Folds}}
	barrier(CLK_LOCAL_MEM_FENCE); // the next pass has the same exchange
	{{else}}
	{{template "combine" .Folds}}
	{{end}}
	{{end}}
	{{with .Sweep}}
	{{template "each chunk of a stage" $}}
		{{.Store "none"}}
	}
	{{end}}
	{{template "store once" .}}
}
{{end}}

{{define "each chunk of a stage"}}
UNROLL for (int s = 0; s < {{.Steps}}; s++) if (live && rank + s * subgroup < {{.Int "chunks" .Chunks}}) {
	{{.Split (print "(rank + s * subgroup) * " .Loads.Width) .Swept}}
{{end}}
