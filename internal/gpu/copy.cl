// Each work item copies up to 16 bytes, as one vector if both addresses allow it.
__kernel void copy_bytes(__global uchar *dst, long dst_offset, __global const uchar *src, long src_offset, long size) {
    const long start = (long)get_global_id(0) * 16;
    dst += dst_offset + start;
    src += src_offset + start;
    if (start + 16 <= size && (((size_t)dst | (size_t)src) & 15) == 0) {
        *(__global uint4 *)dst = *(__global const uint4 *)src;
        return;
    }
    for (int i = 0; i < 16 && start + i < size; i++) {
        dst[i] = src[i];
    }
}
