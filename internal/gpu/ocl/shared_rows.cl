{{/* Turns the peak and the total of a work-group's part into those of the row: see sharedRows. */}}
{{define "combine parts"}}
local float2 of_row;
if (item < WARP) {
	volatile global ulong *posts = {{.Posts}} + (long)row * {{.Spacing}};
	if (item == 0) posts[part] = as_ulong((float2)(fold0[0], fold1[0]));
	float2 posted = (float2)(-INFINITY, 0);
	if (item < p.parts) {
		ulong post;
		while ((post = posts[item]) == 0) {} // a total is zero only beside a peak that is not
		posted = as_float2(post);
	}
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
