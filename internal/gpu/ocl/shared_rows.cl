{{/* A post is zero until it is made. So it holds the complement of a peak and a total, for no sum has all its bits set. */}}
{{define "posts"}}
INLINE void post(volatile global ulong *at, float peak, float total) { *at = ~as_ulong((float2)(peak, total)); }

INLINE float2 await_post(volatile global ulong *at) {
	ulong bits;
	while ((bits = *at) == 0) {}
	return as_float2(~bits);
}
{{end}}

{{/* Turns the peak and the total of a work-group's part into those of the row: see sharedRows. */}}
{{define "combine parts"}}
local float2 of_row;
if (item < WARP) {
	volatile global ulong *posts = {{.Posts}} + (long)row * {{.Spacing}};
	if (item == 0) post(posts + part, fold0[0], fold1[0]);
	float2 posted = (float2)(-INFINITY, 0);
	if (item < p.parts) posted = await_post(posts + item);
	fold0[0] = posted.x;
	UNROLL for (int distance = 1; distance < WARP; distance *= 2) fold0[0] = max_nan(fold0[0], shuffle_xor_float(fold0[0], distance));
	{{.Rescale.Compute "none"}}
	float total = posted.y * y0;
	UNROLL for (int distance = 1; distance < WARP; distance *= 2) total += shuffle_xor_float(total, distance);
	if (item == 0) of_row = (float2)(fold0[0], total);
}
barrier(CLK_LOCAL_MEM_FENCE);
fold0[0] = of_row.x, fold1[0] = of_row.y;
{{end}}

{{define "reduce_lagged"}}
{{template "streaming"}}
{{template "posts"}}
// A work-group either sums a part of a row, or sweeps one that was summed a while ago: see sharedRows.
kernel GROUP_OF({{.Group}}) void reduce_lagged(PARAMETERS) {
	enum { GROUP = {{.Group}}, STEPS = {{.Steps}}, RESULTS = 1, LANES = {{.FoldedLanes}} };
	const int item = get_local_id(0), subgroup = GROUP, rank = item;
	const bool live = true;
	const idx parts = {{.Int "parts" .Parts}}, lag = {{.Int "lag" .Lag}}, paired = {{.Int "rows" .Rows}} * parts - lag;
	const idx turn = (idx)get_group_id(0) - lag;
	const bool sums = turn < 0 || turn < 2 * paired && turn % 2 == 0;
	const idx number = sums ? lag + min(turn, turn / 2) : max(turn / 2, turn - paired);
	const idx row = {{.Divide "number" "parts" .Parts}}, part = sums ? (row + 1) * parts - 1 - number : number - row * parts;
	{{.Split "row" .Kept}}
	{{template "find chunks" .}}
	volatile global ulong *of_row = {{.Shared.Posts}} + (long)row * {{.Int "spacing" .Shared.Spacing}};
	volatile global ulong *posts = of_row + {{.Shared.Line}};

	local float2 result;
	if (!sums) {
		{{with .Streaming}}
		{{template "fill caches" .}}
		if (item == 0) result = await_post(of_row);
		barrier(CLK_LOCAL_MEM_FENCE);
		const float fold0[1] = { result.x }, fold1[1] = { result.y };
		{{template "sweep" .}}
		{{end}}
		return;
	}

	{{template "fill caches" .}}
	{{template "passes" .}}
	if (item == 0) post(posts + part, fold0[0], fold1[0]);
	if (part != 0) return;

	float2 posted;
	fold0[0] = -INFINITY, fold1[0] = 0;
	ROLLED for (idx other = item; other < parts; other += GROUP) {
		posted = await_post(posts + other);
		fold0[0] = max_nan(fold0[0], posted.x);
	}
	{{template "combine warps" (index .Passes 0).Folds}}
	ROLLED for (idx other = item; other < parts; other += GROUP) {
		if (parts > GROUP) posted = await_post(posts + other);
		{{.Shared.Rescale.Compute "none"}}
		fold1[0] += posted.y * y0;
	}
	{{template "combine warps" (index .Passes 1).Folds}}
	if (item == 0) post(of_row, fold0[0], fold1[0]);
	{{template "store once" .}}
}
{{end}}
