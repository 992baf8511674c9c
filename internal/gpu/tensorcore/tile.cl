{{/*
// What the tensor-core kernels share: tiles in local memory, and sums in registers. The layouts are those that the PTX
// manual gives for wgmma and mma.sync.
//
// A tile is rows of 128 bytes, each of eight 16-byte chunks. It has the 128-byte swizzle, which wgmma requires and which
// keeps ldmatrix free of bank conflicts: chunk c of row r lies at place c ^ r % 8. Local memory is addressed by number,
// and touched only by PTX.
//
//     row 0    0 1 2 3 4 5 6 7
//     row 1    1 0 3 2 5 4 7 6
//     row 2    2 3 0 1 6 7 4 5
//      ...
//     row 7    7 6 5 4 3 2 1 0
//
// A warpgroup is four warps. It owns FRAGMENTS blocks of 64 rows of the result, of which each warp has 16. A quad is four
// neighbouring lanes of a warp. These are the lanes that hold each 16×8 block, and its sums are 4 * block + 0 to 3:
//
//     column    0  1   2  3   4  5   6  7
//     row 0     0  0   1  1   2  2   3  3       sums 0 and 1
//     row 1     4  4   5  5   6  6   7  7
//      ...
//     row 7    28 28  29 29  30 30  31 31
//     row 8     0  0   1  1   2  2   3  3       sums 2 and 3, the lower row
//      ...
//
// A run is a lane's eight sums within 32 columns of a row. Pairs would make stores of 4 or 8 bytes, so a run is stored in
// spans of 8 or 4 neighbouring columns, whichever fills 16 bytes. These are the lanes of a quad that hold each pair of
// columns:
//
//     as multiplied    0 1 2 3  0 1 2 3  0 1 2 3  0 1 2 3
//     spans of 8       0 0 0 0  1 1 1 1  2 2 2 2  3 3 3 3
//     spans of 4       0 0 2 2  1 1 3 3  0 0 2 2  1 1 3 3
//
// To get there, a kernel either permutes the columns of B as it copies them, or shuffles the sums with transpose_quad.
*/}}

#define ITEMS {{.Items}}
#define FRAGMENTS {{.Fragments}}
#define ITEM ((int)get_local_id(0))
#define LANE (ITEM % 32)
#define QUAD_LANE (ITEM % 4)
#define WARPGROUP_WARP (ITEM / 32 % 4)
#define ROW_BYTES 128
#define TILE_ALIGNMENT 1024
// The first items, or all, do the copies, and take so many rows of a tile in one go.
#define COPIERS {{.Copiers}}
#define ROWS_AT_ONCE (COPIERS / 8)

typedef {{.SumType}} sum_t;

// warpgroup_index takes the index from one lane, which tells the compiler that a warp shares it.
INLINE int warpgroup_index(void) {
	int subgroup;
	asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, -1;" : "=r"(subgroup) : "r"(ITEM / 128));
	return subgroup;
}

INLINE uint first_tile(local uchar *memory) {
	return ((uint)(size_t)memory + TILE_ALIGNMENT - 1) & -TILE_ALIGNMENT;
}

INLINE uint swizzled_offset(int row, int chunk) { return row * ROW_BYTES + (chunk ^ row % 8) * 16; }

// copy_chunk starts to copy some bytes, and to fill the rest of 16 with zeros.
INLINE void copy_chunk(uint to, global const void *from, int bytes) {
	asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(bytes));
}

// copy_chunk_via_l1 goes through L1, for chunks that the same work-group is about to copy again.
INLINE void copy_chunk_via_l1(uint to, global const void *from, int bytes) {
	asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(bytes));
}

// store_chunk writes a chunk that was computed, or zeros.
INLINE void store_chunk(uint to, const uint words[4], bool inside) {
	const uint mask = inside ? ~0u : 0;
	asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
		:: "r"(to), "r"(words[0] & mask), "r"(words[1] & mask), "r"(words[2] & mask), "r"(words[3] & mask));
}

INLINE void commit_copies(void) { asm volatile("cp.async.commit_group;"); }

// WAIT_COPIES returns when all but the latest commits of every item can be multiplied.
#define WAIT_COPIES(latest)                                                \
	asm volatile("cp.async.wait_group %0;" :: "n"(latest) : "memory");      \
	fence_async_proxy();                                                        \
	barrier(CLK_LOCAL_MEM_FENCE)

// row_sums gives an item's sums of one row (lower is 0 or 1) within the columns from 32*run on.
INLINE void row_sums(sum_t picked[8], const sum_t *sums, int run, int lower) {
	UNROLL for (int i = 0; i < 8; i++)
		picked[i] = sums[16 * run + i / 2 * 4 + 2 * lower + i % 2];
}

// span_column returns the column, within a run, of a lane's sum number i once it is in spans.
INLINE int span_column(int span, int quad, int i) {
	return span == 8 ? 8 * quad + i : i / 4 * 16 + quad % 2 * 8 + quad / 2 * 4 + i % 4;
}

// transpose_quad trades the picked pairs of four items, so that each holds its spans.
INLINE void transpose_quad(sum_t picked[8], int span) {
	UNROLL for (int distance = 1; distance <= span / 4; distance++) {
		bool second = QUAD_LANE & distance;
		UNROLL for (int i = 0; i < 8; i++) {
			int other = i | 2 * distance;
			if (other == i) continue;
			const sum_t low = picked[i], high = picked[other];
			const sum_t received = shuffle_xor_{{.SumType}}(second ? low : high, distance);
			picked[i] = second ? received : low;
			picked[other] = second ? high : received;
		}
	}
}
