// What every generated kernel can use. SM is an NVIDIA device's compute capability or 0, INDEX_BITS is 32 or 64,
// and IS_CPU and DOUBLES are 0 or 1.

#define INLINE static inline __attribute__((always_inline))
#define ROLLED _Pragma("unroll 1")
#define GROUP_OF(size) __attribute__((reqd_work_group_size(size, 1, 1)))

// A GPU keeps an array in registers only if every loop over it unrolls. On a CPU that mostly lengthens the build,
// and is worth it only for the hottest.
#define HOT _Pragma("unroll")
#if IS_CPU
#define UNROLL
#else
#define UNROLL HOT
#endif

#if DOUBLES
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#if INDEX_BITS == 32
typedef int idx;
typedef uint uidx;
#else
typedef long idx;
typedef ulong uidx;
#endif

// Divides an n that is not negative by the number that magic and shift were made from.
INLINE idx quotient(idx n, idx magic, idx shift) { return (mul_hi((uidx)n, (uidx)magic) + (uidx)n) >> shift; }

// Elements travel between memory and registers as they are stored, packed in 32-bit words. That takes one access
// of the widest kind whatever the type, and nothing waits for a load until an element is decoded.

INLINE long byte_of(idx position, int bits) { return bits < 8 ? position >> 1 : (long)position * (bits / 8); }

// Loads count elements, a power of two, that are aligned to their total size or to 16 bytes.
INLINE void fetch(uint *words, global const uchar *buffer, idx position, int bits, int count) {
	global const uchar *at = buffer + byte_of(position, bits);
	switch (bits * count) {
	case 4: words[0] = *at >> (position & 1) * 4; break;
	case 8: words[0] = *at; break;
	case 16: words[0] = *(global const ushort *)at; break;
	case 32: words[0] = *(global const uint *)at; break;
	case 64: {
		const uint2 two = *(global const uint2 *)at;
		words[0] = two.x, words[1] = two.y;
		break;
	}
	default:
		UNROLL for (int i = 0; i < 8; i++) {
			if (i < bits * count / 128) {
				const uint4 four = ((global const uint4 *)at)[i];
				words[4 * i] = four.x, words[4 * i + 1] = four.y, words[4 * i + 2] = four.z, words[4 * i + 3] = four.w;
			}
		}
	}
}

// Stores what fetch would load.
INLINE void flush(const uint *words, global uchar *buffer, idx position, int bits, int count) {
	global uchar *at = buffer + byte_of(position, bits);
	switch (bits * count) {
	case 8: *at = words[0]; break;
	case 16: *(global ushort *)at = words[0]; break;
	case 32: *(global uint *)at = words[0]; break;
	case 64: *(global uint2 *)at = (uint2)(words[0], words[1]); break;
	default:
		UNROLL for (int i = 0; i < 8; i++) {
			if (i < bits * count / 128) {
				((global uint4 *)at)[i] = (uint4)(words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]);
			}
		}
	}
}

// Starts to bring an element's line into the cache that all groups share.
INLINE void prefetch_l2(global const uchar *buffer, idx position, int bits) {
#if SM
	asm volatile("prefetch.global.L2 [%0];" :: "l"(buffer + byte_of(position, bits)));
#endif
}

// In a replay a kernel may start before the one ahead has ended, and waits at its first access to memory. With this it
// waits here instead, which every work-item must reach, having at most prefetched, or loaded what its launch lists as early.
// The next kernel may start from that wait on, or sooner from LET_NEXT_START. Its early loads are checked only against what
// this launch may write, so that has to include all that the launch ahead does, as in the second launch of a dispatch.
#if SM
#define AWAIT_INPUTS asm volatile("// await inputs" ::: "memory")
#define LET_NEXT_START asm volatile("// let the next start")
#else
#define AWAIT_INPUTS
#define LET_NEXT_START (void)0
#endif

INLINE ulong unpack(const uint *words, int lane, int bits) {
	if (bits == 64) return upsample(words[2 * lane + 1], words[2 * lane]);
	return words[lane * bits / 32] >> lane * bits % 32 & 0xffffffffu >> (32 - bits);
}

// Turns a lane of 4 or 8 bits into a float without a shift or a conversion, both of which are slow on a GPU: the
// lane becomes part of the fraction of a power of two, which is then taken away.
INLINE float small_float(const uint *words, int lane, int bits, bool is_signed) {
	const int at = lane * bits % 32, shift = at % 16;
	const uint mask = ((1 << bits) - 1) << shift, zero = (127 + 23 - shift) << 23 | is_signed << (shift + bits - 1);
	uint word = words[lane * bits / 32] >> (at - shift);
#if SM >= 50
	asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(zero));
#else
	word = (word & mask) ^ zero;
#endif
	return as_float(word) - as_float(zero);
}

// Lanes are packed in rising order.
INLINE void pack(uint *words, int lane, int bits, ulong value) {
	const int word = lane * bits / 32, shift = lane * bits % 32;
	words[word] = shift ? words[word] | (uint)value << shift : (uint)value;
	if (bits == 64) words[word + 1] = value >> 32;
}

INLINE ulong load_bits(global const uchar *buffer, idx position, int bits) {
	uint words[2];
	fetch(words, buffer, position, bits, 1);
	return unpack(words, 0, bits);
}

INLINE void store_bits(global uchar *buffer, idx position, int bits, ulong value) {
	uint words[2];
	pack(words, 0, bits, value);
	flush(words, buffer, position, bits, 1);
}

INLINE float from_f16(ushort bits) {
#if SM
	float x;
	asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
	return x;
#else
	return vload_half(0, (const half *)&bits);
#endif
}

// The sum moves the sign to where an f16 has it, and adds 1 to the rest, which wraps for a NaN alone. Taking the 1 back
// then borrows through the whole exponent.
INLINE float from_e4m3(uint bits) { return 256 * from_f16((((bits << 7) + 0x4080) & 0xbf80) - 0x80); }

#if SM >= 80
// Converting two floats takes a quarter of the time of the instruction for one.
#define CONVERSIONS(type)                                                                                  \
	INLINE uint to_##type##_pair(float low, float high) {                                                  \
		uint bits;                                                                                         \
		asm("cvt.rn." #type "x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));                      \
		return bits;                                                                                       \
	}                                                                                                      \
	INLINE ushort to_##type(float x) { return to_##type##_pair(x, 0); }
CONVERSIONS(f16)
CONVERSIONS(bf16)
// PACK_HALF is pack for an even number of lanes of f16 or bf16. The first of a pair waits in its word as a float.
#define PACK_HALF(type, words, lane, x) \
	((words)[(lane) / 2] = (lane) % 2 ? to_##type##_pair(as_float((words)[(lane) / 2]), x) : as_uint((float)(x)))
#else
INLINE ushort to_f16(float x) {
	ushort bits;
#if SM
	asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
	vstore_half_rte(x, 0, (half *)&bits);
#endif
	return bits;
}

INLINE ushort to_bf16(float x) { return x != x ? 0x7fc0 : (as_uint(x) + 0x7fff + (as_uint(x) >> 16 & 1)) >> 16; }

#define PACK_HALF(type, words, lane, x) pack(words, lane, 16, to_##type(x))
#endif

// The built-in fmin and fmax drop a NaN.
#define MIN_NAN(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define MAX_NAN(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))

INLINE float min_nan(float a, float b) {
#if SM >= 80
	asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
	return a;
#else
	return MIN_NAN(a, b);
#endif
}

INLINE float max_nan(float a, float b) {
#if SM >= 80
	asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
	return a;
#else
	return MAX_NAN(a, b);
#endif
}

// A subnormal result may be zero, which leaves one instruction on NVIDIA.
INLINE float fast_exp2(float x) {
#if SM
	asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
	return x;
#else
	return exp2(x);
#endif
}

// On a GPU the relative error is about |x| / 2^24, which stays under 5e-6.
INLINE float exponential(float x) {
#if IS_CPU
	return exp(x);
#elif SM
	const float root = fast_exp2(x * (M_LOG2E_F / 2)); // squaring is the quickest way to a subnormal result
	return root * root;
#else
	return native_exp2(x * M_LOG2E_F);
#endif
}

// For results of 16 bits, in fewer instructions than the built-in erf. The polynomial is fitted to -log2(erfc(a)) / a.
// The error is under 3e-7, and near zero under 5e-5 of the result.
INLINE float approx_erf(float x) {
	const float a = fabs(x);
	float p = 2.80038003e-5f * a - 3.00471613e-4f;
	p = ((p * a + 1.01277558e-3f) * a + 1.56088441e-3f) * a - 2.89414786e-2f;
	p = ((p * a + 0.148790598f) * a + 0.918353617f) * a + 1.62791264f;
	const float near = M_2_SQRTPI_F * a, far = 1 - fast_exp2(-a * p);
	return as_float(as_uint(a < 0x1p-7f ? near : far) | as_uint(x) & 0x80000000u);
}

// Likewise for log. NVIDIA's instruction errs by 2^-22 near 1, so a series takes over there, and the error stays under
// 3e-5 of the result.
INLINE float approx_log(float x) {
#if SM
	float far;
	asm("lg2.approx.f32 %0, %1;" : "=f"(far) : "f"(x));
#else
	const float far = log2(x);
#endif
	const float d = x - 1;
	return fabs(d) < 0x1p-7f ? d * (1 - 0.5f * d) : far * M_LN2_F;
}

// Likewise for pow, whose relative error is then under 3e-5 times the logarithm of the result.
INLINE float approx_pow(float x, float y) {
	const float size = y == 0 || fabs(x) == 1 ? 1 : exponential(y * approx_log(fabs(x)));
	if (rint(y) != y) return x < 0 && x > -INFINITY ? NAN : size;
	return rint(0.5f * y) == 0.5f * y ? size : copysign(size, x);
}

// OpenCL's division may be 2.5 ulp off, so that floor(6 / 3) could be 1. Compilers fuse the remainder by
// themselves, and Intel's for CPUs gives wrong results with an explicit fma here.
INLINE float exact_divide(float a, float b) {
	const float scale = fabs(a) < 0x1p-96f ? 0x1p48f : 1; // or the remainder would underflow
	a *= scale, b *= scale;
	const float estimate = a / b, refined = estimate + (a - estimate * b) / b;
	return fabs(refined) < INFINITY && estimate != 0 ? refined : estimate;
}

// Likewise, its square root may be 3 ulp off.
INLINE float exact_sqrt(float x) {
	const float estimate = sqrt(x), refined = estimate + (x - estimate * estimate) / (2 * estimate);
	return fabs(refined) < INFINITY ? refined : estimate;
}

// Wraps, as products do.
INLINE ulong integer_power(ulong x, ulong y) {
	ulong result = 1;
	for (; y; y >>= 1, x *= x) result *= y & 1 ? x : 1;
	return result;
}

// WARP neighbouring work-items can exchange values without local memory, if all of them take part.
#if SM >= 30
#define WARP 32
INLINE int shuffle_xor_int(int x, int distance) {
	asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(x) : "r"(distance));
	return x;
}
#else
#define WARP 1
#define shuffle_xor_int(x, distance) (x)
#endif
#define shuffle_xor_float(x, d) as_float(shuffle_xor_int(as_int(x), d))
#define shuffle_xor_long(x, d) as_long((int2)(shuffle_xor_int(as_int2(x).lo, d), shuffle_xor_int(as_int2(x).hi, d)))
#define shuffle_xor_ulong(x, d) as_ulong(shuffle_xor_long(x, d))
#define shuffle_xor_double(x, d) as_double(shuffle_xor_long(x, d))
