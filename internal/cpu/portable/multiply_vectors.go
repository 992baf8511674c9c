//go:build amd64 || arm64

package portable

// multiplyFloats is a multiplier that takes four elements of the sum at a time.
func multiplyFloats(c, a, b matrix[float32], m, n, k int) {
	const side, lanes = 4, 4
	whole := k / lanes * lanes
	for j := 0; j < n && whole > 0; j += side {
		var rows, columns [side]*float32
		for x := range columns {
			columns[x] = &b.row(min(j+x, n-1), whole)[0]
		}
		for i := 0; i < m; i += side {
			for y := range rows {
				rows[y] = &a.row(min(i+y, m-1), whole)[0]
			}
			var sums [side][side]float32
			dots(&sums, &rows, &columns, whole/lanes)
			for y := range min(side, m-i) {
				c.add(i+y, j, sums[y][:min(side, n-j)])
			}
		}
	}
	if whole < k {
		a.elements, b.elements = a.elements[whole:], b.elements[whole:]
		multiplyScalars(c, a, b, m, n, k-whole)
	}
}

// dots sets sums[y][x] to the dot product of rows[y] and columns[x], which have at least one vector of four.
// It needs only what every such processor has: SSE2, or NEON.
//
//go:noescape
func dots(sums *[4][4]float32, rows, columns *[4]*float32, vectors int)
