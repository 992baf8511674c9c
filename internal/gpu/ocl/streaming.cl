{{/* The loads and stores of clgen.Body.Streaming, whose lines the cache evicts first. */}}
{{define "streaming"}}
INLINE void fetch_once(uint *words, global const uchar *buffer, idx position, int bits, int count) {
#if SM
	if (bits * count >= 128) {
		UNROLL for (int w = 0; w < bits * count / 32; w += 4) {
			asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
				: "=r"(words[w]), "=r"(words[w + 1]), "=r"(words[w + 2]), "=r"(words[w + 3])
				: "l"(buffer + byte_of(position, bits) + 4 * w));
		}
		return;
	}
#endif
	fetch(words, buffer, position, bits, count);
}

INLINE void flush_once(const uint *words, global uchar *buffer, idx position, int bits, int count) {
#if SM
	if (bits * count >= 128) {
		UNROLL for (int w = 0; w < bits * count / 32; w += 4) {
			asm volatile("st.global.cs.v4.u32 [%4], {%0, %1, %2, %3};"
				:: "r"(words[w]), "r"(words[w + 1]), "r"(words[w + 2]), "r"(words[w + 3]),
				"l"(buffer + byte_of(position, bits) + 4 * w) : "memory");
		}
		return;
	}
#endif
	flush(words, buffer, position, bits, count);
}
{{end}}
