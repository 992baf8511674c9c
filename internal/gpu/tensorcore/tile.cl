// What the tensor-core kernels share: tiles in local memory, and sums in registers.
//
// A tile is rows of 128 bytes, each of eight 16-byte chunks. Chunks are swizzled within a row, as wgmma requires,
// which also keeps ldmatrix free of bank conflicts. Local memory is addressed by number, and touched only by PTX.
//
// A team is four warps. It owns FRAGMENTS blocks of 64 rows of the result, of which each warp has 16. Of every
// eight columns, an item has sums for rows LANE/4 and LANE/4 + 8, at columns 2*QUAD and 2*QUAD + 1.

#define ITEMS {{.Items}}
#define FRAGMENTS {{.Fragments}}
#define ITEM ((int)get_local_id(0))
#define LANE (ITEM % 32)
#define QUAD (ITEM % 4)
#define TEAM_WARP (ITEM / 32 % 4)
#define ROW_BYTES 128
#define TILE_ALIGNMENT 1024
// The rows of a tile that all items copy in one go.
#define ROWS_AT_ONCE (ITEMS / 8)

typedef {{.SumType}} sum_t;

// team_index takes the index from one lane, which tells the compiler that a warp shares it.
INLINE int team_index(void) {
	int team;
	asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, -1;" : "=r"(team) : "r"(ITEM / 128));
	return team;
}

INLINE uint first_tile(local uchar *memory) {
	return ((uint)(size_t)memory + TILE_ALIGNMENT - 1) & -TILE_ALIGNMENT;
}

INLINE uint chunk_address(int row, int chunk) { return row * ROW_BYTES + (chunk ^ row % 8) * 16; }

// copy_chunk starts to copy 16 bytes, or to write zeros without reading any.
INLINE void copy_chunk(uint to, global const void *from, bool inside) {
	asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(inside ? 16 : 0));
}

// copy_shared_chunk goes through L1, for chunks that the same work-group is about to copy again.
INLINE void copy_shared_chunk(uint to, global const void *from, bool inside) {
	asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(inside ? 16 : 0));
}

INLINE void commit_copies(void) { asm volatile("cp.async.commit_group;"); }

// AWAIT_COPIES returns when all but the latest commits of every item can be multiplied.
#define AWAIT_COPIES(latest)                                                \
	asm volatile("cp.async.wait_group %0;" :: "n"(latest) : "memory");      \
	publish_tiles();                                                        \
	barrier(CLK_LOCAL_MEM_FENCE)

// pick_run gives an item's sums of one row (lower is 0 or 1) within the columns from 32*run on.
INLINE void pick_run(sum_t picked[8], const sum_t *sums, int run, int lower) {
	UNROLL for (int i = 0; i < 8; i++)
		picked[i] = sums[16 * run + i / 2 * 4 + 2 * lower + i % 2];
}

// A result is stored in spans of 4 or 8 neighbouring columns per item, whichever fills 16 bytes. Within a run,
// span_column tells where sum number i of an item then belongs.
INLINE int span_column(int span, int quad, int i) {
	return span == 8 ? 8 * quad + i : i / 4 * 16 + quad % 2 * 8 + quad / 2 * 4 + i % 4;
}

// gather_spans trades the picked pairs of four items, so that each holds its spans.
INLINE void gather_spans(sum_t picked[8], int span) {
	UNROLL for (int distance = 1; distance <= span / 4; distance++) {
		bool second = QUAD & distance;
		UNROLL for (int i = 0; i < 8; i++) {
			int other = i | 2 * distance;
			if (other == i) continue;
			const sum_t low = picked[i], high = picked[other];
			const sum_t received = exchange_{{.SumType}}(second ? low : high, distance);
			picked[i] = second ? received : low;
			picked[other] = second ? high : received;
		}
	}
}
