/* The loops that NumPy can't run at the speed of memory.
 *
 * They start no threads, allocate nothing, and know nothing of stores. Each checks every place against the size of
 * its buffer. One that returns a number returns DONE, or else the item at which it stopped.
 * library.py declares them to Python. tests/native holds each to the NumPy code that runs without it.
 */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <nmmintrin.h>
#define X86 1
#endif

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || __SIZEOF_POINTER__ != 8
#error "These loops are for 64-bit, little-endian processors."
#endif

#define INLINE static inline __attribute__((always_inline))
#define DONE (-1)
#define LINE 64 /* The bytes that a processor's cache fetches at once. */

typedef uint8_t u8;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int64_t i64;

static int has_sse42, has_avx2;

INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }

INLINE int fits(i64 start, i64 length, i64 size) {
    return start >= 0 && length >= 0 && start <= size && length <= size - start;
}

INLINE u64 load(const u8 *from, size_t bytes) {
    u64 value = 0;
    memcpy(&value, from, bytes);
    return value;
}

INLINE void prefetch(const u8 *from, i64 bytes) {
    for (i64 at = 0; at < bytes; at += LINE) __builtin_prefetch(from + at);
    if (bytes > 8) __builtin_prefetch(from + bytes - 1);
}

/* ---- Gathering ---- */

#define STRETCH 512 /* Rows whose places are worked out, and checked, before any is copied. */
#define MOST_AHEAD 48
#define PREFETCHED 1024 /* Further into a row, the processor sees the pattern by itself. */

/* Division is slow, and chunks nearly always hold a power of two of rows. */
INLINE u64 chunk_of(u64 row, u64 chunk_rows) {
    return chunk_rows & (chunk_rows - 1) ? row / chunk_rows : row >> __builtin_ctzll(chunk_rows);
}

INLINE void copy_rows(const u8 *memory, const i64 *places, i64 count, i64 known, i64 width, i64 ahead, u8 *out) {
    for (i64 i = 0; i < count; i++) {
        if (i + ahead < known) prefetch(memory + places[i + ahead], least(width, PREFETCHED));
        memcpy(out + i * width, memory + places[i], width);
    }
}

#define STREAMED_BYTES (1 << 21) /* So much output leaves the cache before it is read. */

/* Writes past the cache, which spares reading the lines that are overwritten. Returns 0 where that can't pay. */
static int stream_rows(const u8 *memory, const i64 *places, i64 count, i64 known, i64 width, u8 *out) {
#ifdef X86
    if (width < 256 || (width | (uintptr_t)out) % 16) return 0;
    for (i64 i = 0; i < count; i++, out += width) {
        i64 lead = width > 2 * PREFETCHED ? 2 * PREFETCHED : width; /* In a wide row, what comes next is itself. */
        const u8 *from = memory + places[i], *next = memory + places[least(i + (lead < width ? 1 : 12), known - 1)];
        i64 at = 0;
        for (; at + LINE <= width; at += LINE) {
            __builtin_prefetch(at + lead < width ? from + at + lead : next + (at + lead - width), 0, 2);
            for (int k = 0; k < LINE; k += 16)
                _mm_stream_si128((void *)(out + at + k), _mm_loadu_si128((const void *)(from + at + k)));
        }
        __builtin_prefetch(next + least(at, lead - 1), 0, 2);
        __builtin_prefetch(next + lead - 1, 0, 2);
        for (; at < width; at += 16) _mm_stream_si128((void *)(out + at), _mm_loadu_si128((const void *)(from + at)));
    }
    _mm_sfence();
    return 1;
#else
    return 0;
#endif
}

/* Copies rows of `width` bytes to `out`. Chunk c holds `chunk_rows` of them, from byte starts[c] of `memory`. */
i64 gather(const u8 *memory, i64 size, const i64 *starts, i64 chunks, i64 chunk_rows, i64 width, i64 stored_rows,
           const i64 *rows, i64 count, u8 *out) {
    i64 places[STRETCH + MOST_AHEAD];
    for (i64 first = 0; first < count; first += STRETCH) {
        i64 known = least(STRETCH + MOST_AHEAD, count - first), some = least(STRETCH, known);
        u8 *to = out + first * width;
        for (i64 i = 0; i < known; i++) {
            u64 row = rows[first + i], chunk = chunk_of(row, chunk_rows);
            if (row >= (u64)stored_rows || chunk >= (u64)chunks) return first + i;
            places[i] = (u64)starts[chunk] + (row - chunk * chunk_rows) * width;
            if (!fits(places[i], width, size)) return first + i;
        }
        if (count * width >= STREAMED_BYTES && stream_rows(memory, places, some, known, width, to)) continue;
        switch (width) { /* With a constant width, a copy is a few instructions and not a call. */
        case 1: copy_rows(memory, places, some, known, 1, MOST_AHEAD, to); break;
        case 2: copy_rows(memory, places, some, known, 2, MOST_AHEAD, to); break;
        case 4: copy_rows(memory, places, some, known, 4, MOST_AHEAD, to); break;
        case 8: copy_rows(memory, places, some, known, 8, MOST_AHEAD, to); break;
        case 16: copy_rows(memory, places, some, known, 16, MOST_AHEAD, to); break;
        case 32: copy_rows(memory, places, some, known, 32, MOST_AHEAD, to); break;
        case 64: copy_rows(memory, places, some, known, 64, MOST_AHEAD, to); break;
        default: copy_rows(memory, places, some, known, width, width < 256 ? 32 : width < 2048 ? 8 : 1, to);
        }
    }
    return DONE;
}

/* Copies spans of `source` to `places` in `target`. */
i64 copy_spans(const u8 *source, i64 source_size, const i64 *starts, u8 *target, i64 target_size, const i64 *places,
               const i64 *lengths, i64 count) {
    for (i64 i = 0; i < count; i++) {
        if (!lengths[i]) continue;
        if (!fits(starts[i], lengths[i], source_size) || !fits(places[i], lengths[i], target_size)) return i;
        i64 next = i + 4;
        if (next < count && fits(starts[next], lengths[next], source_size))
            prefetch(source + starts[next], least(lengths[next], PREFETCHED));
        memmove(target + places[i], source + starts[i], lengths[i]);
    }
    return DONE;
}

/* Row i of `cells` starts at item starts[i] of a stream, and lacks the separators that the stream has at the rising
 * `separators`, from number firsts[i] on. This puts them in, and what follows them moves up. */
i64 separate(u8 *cells, i64 count, i64 length, i64 item, const i64 *starts, const i64 *firsts, const i64 *separators,
             i64 total, const u8 *separator) {
    for (i64 i = 0; i < count; i++) {
        u8 *row = cells + i * length * item;
        i64 first = firsts[i], stop = first, end = length;
        if (first < 0 || first > total) return i;
        if (i + 8 < count && fits(firsts[i + 8], 1, total)) __builtin_prefetch(separators + firsts[i + 8]);
        if (i + 1 < count) prefetch(row + length * item, least(length * item, 8 * PREFETCHED));
        while (stop < total && (u64)separators[stop] - starts[i] < (u64)length) stop++;
        for (i64 before = stop - first - 1; before >= 0; before--) {
            i64 at = (u64)separators[first + before] - starts[i];
            if (at < before || at >= end) return i;
            memmove(row + (at + 1) * item, row + (at - before) * item, (end - at - 1) * item);
            end = at;
        }
        for (i64 k = first; k < stop; k++) memcpy(row + ((u64)separators[k] - starts[i]) * item, separator, item);
    }
    return DONE;
}

/* ---- Bins, as in plan/bins.py ---- */

/* The items that have no bin yet. `heads` has the first of each length and `nexts` the one after each, or -1.
 * `below` leads from a length to the greatest that is left and no greater, or to 0. */
typedef struct {
    i64 *heads, *nexts, *below, shortest, longest;
} Left;

static i64 longest_left(Left *left, i64 limit) {
    i64 length = least(limit, left->longest), *below = left->below;
    if (length < 0) return 0;
    while (below[length] != length) length = below[length] = below[below[length]];
    return length;
}

static i64 next_length(Left *left, i64 room, i64 slack, i64 tries) {
    i64 best = longest_left(left, room), waste = room - best;
    if (waste > best) return best;
    while (left->heads[left->shortest] < 0) left->shortest++;
    for (i64 first = longest_left(left, room - left->shortest); tries > 0 && waste > slack && first; tries--) {
        int has_two = left->nexts[left->heads[first]] >= 0;
        i64 second = longest_left(left, least(room - first, has_two ? first : first - 1));
        if (room - first - second < waste) best = first, waste = room - first - second;
        first = longest_left(left, first - 1);
    }
    return best;
}

/* Lists items bin after bin in `order`, and flags where each bin starts. `longest` is at most `size`, and
 * `scratch` has room for 2 * (longest + 1) + count numbers. */
i64 fill_bins(const i64 *lengths, i64 count, i64 longest, i64 size, i64 slack, i64 tries, i64 *scratch, i64 *order,
              u8 *is_first) {
    Left left = {scratch, scratch + 2 * (longest + 1), scratch + longest + 1, 0, longest};
    for (i64 length = 0; length <= longest; length++) left.heads[length] = -1;
    for (i64 i = count - 1; i >= 0; i--) {
        if (lengths[i] < 1 || lengths[i] > longest) return i;
        left.nexts[i] = left.heads[lengths[i]];
        left.heads[lengths[i]] = i;
    }
    for (i64 length = 0, found = 0; length <= longest; length++)
        left.below[length] = found = left.heads[length] < 0 ? found : length;
    for (i64 place = 0, room = 0; place < count; place++) {
        i64 length = next_length(&left, room, slack, tries);
        is_first[place] = !length;
        if (!length) room = size, length = longest_left(&left, size);
        order[place] = left.heads[length];
        left.heads[length] = left.nexts[order[place]];
        if (left.heads[length] < 0) left.below[length] = length - 1;
        room -= length;
    }
    return DONE;
}

/* ---- CRC32C ---- */

#define POLYNOMIAL 0x82F63B78u /* Castagnoli's, with x^0 in the highest bit. */
#define STRIPES 2

static const i64 stripe_bytes[STRIPES] = {8192, 512};
static u32 crc_tables[8][256], stripe_shifts[STRIPES];

INLINE u32 times_x(u32 value) { return value >> 1 ^ (-(value & 1) & POLYNOMIAL); }

static u32 crc_by_tables(u32 crc, const u8 *data, i64 size) {
    for (; size >= 8; data += 8, size -= 8) {
        u64 word = load(data, 8) ^ crc;
        crc = 0;
        for (int byte = 0; byte < 8; byte++) crc ^= crc_tables[7 - byte][word >> 8 * byte & 255];
    }
    for (; size; data++, size--) crc = crc >> 8 ^ crc_tables[0][(crc ^ *data) & 255];
    return crc;
}

#ifdef X86
static u32 product(u32 a, u32 b) {
    u32 sum = 0;
    for (int bit = 31; bit >= 0; bit--, b = times_x(b)) sum ^= -(a >> bit & 1) & b;
    return sum;
}

/* The instruction takes three cycles and can start in each, so three stripes are summed at once and then joined. */
__attribute__((target("sse4.2"))) static u32 crc_by_instruction(u32 crc, const u8 *data, i64 size) {
    for (int kind = 0; kind < STRIPES; kind++) {
        i64 stripe = stripe_bytes[kind];
        for (; size >= 3 * stripe; data += 3 * stripe, size -= 3 * stripe) {
            u64 a = crc, b = 0, c = 0;
            const u8 *next = size >= 6 * stripe ? data + 3 * stripe : data;
            for (i64 at = 0; at < stripe; at += 16) {
                __builtin_prefetch(next + 3 * at, 0, 2);
                for (i64 k = at; k < at + 16; k += 8) {
                    a = _mm_crc32_u64(a, load(data + k, 8));
                    b = _mm_crc32_u64(b, load(data + stripe + k, 8));
                    c = _mm_crc32_u64(c, load(data + 2 * stripe + k, 8));
                }
            }
            crc = product(product(a, stripe_shifts[kind]) ^ b, stripe_shifts[kind]) ^ c;
        }
    }
    for (; size >= 8; data += 8, size -= 8) crc = _mm_crc32_u64(crc, load(data, 8));
    return crc_by_tables(crc, data, size);
}
#endif

/* Returns the checksum of `data`, continued from that of the bytes before it. */
i64 checksum(const u8 *data, i64 size, i64 previous) {
#ifdef X86
    if (has_sse42) return (u32)~crc_by_instruction(~previous, data, size);
#endif
    return (u32)~crc_by_tables(~previous, data, size);
}

/* Stops at the first row whose chunk has no flag yet. Other threads set flags meanwhile. */
i64 first_unchecked(const u8 *flags, i64 chunks, i64 chunk_rows, const i64 *rows, i64 count) {
    for (i64 i = 0; i < count; i++) {
        u64 chunk = chunk_of(rows[i], chunk_rows);
        if (chunk >= (u64)chunks || !__atomic_load_n(flags + chunk, __ATOMIC_RELAXED)) return i;
    }
    return DONE;
}

/* Compares each `wanted` chunk that has no flag with its sum, and flags it. Stops at the first that differs. */
i64 check(const u8 *memory, i64 size, const i64 *starts, const i64 *lengths, const u32 *sums, u8 *flags, i64 chunks,
          const i64 *wanted, i64 count) {
    for (i64 i = 0; i < count; i++) {
        i64 chunk = wanted[i];
        if (!fits(chunk, 1, chunks)) return i;
        if (__atomic_load_n(flags + chunk, __ATOMIC_RELAXED)) continue;
        if (!fits(starts[chunk], lengths[chunk], size)) return i;
        if (checksum(memory + starts[chunk], lengths[chunk], 0) != sums[chunk]) return i;
        __atomic_store_n(flags + chunk, 1, __ATOMIC_RELAXED);
    }
    return DONE;
}

/* ---- LZ4 in Blosc's frames ---- */

#define SLOP 32 /* Copies are rounded up to this, where the buffers have the room. */

/* Adds the bytes that continue a length of 15 or more. Returns 0 if they run out. */
INLINE int extend(const u8 **from, const u8 *end, i64 *length) {
    while (*from < end) {
        u8 more = *(*from)++;
        *length += more;
        if (more != 255) return 1;
    }
    return 0;
}

INLINE void copy_roughly(u8 *to, const u8 *from, i64 length) {
    i64 at = 0;
    do {
        memcpy(to + at, from + at, 16);
        memcpy(to + at + 16, from + at + 16, 16);
        at += SLOP;
    } while (at < length);
}

/* Repeats the `offset` bytes before `to`. It may write SLOP bytes too many. */
INLINE void repeat_roughly(u8 *to, i64 offset, i64 length) {
    static const u8 whole_periods[8] = {0, 8, 8, 6, 8, 5, 6, 7};
    static const u64 copies[8] = {0, 0x0101010101010101, 0x0001000100010001, 0x0001000001000001,
                                  0x0000000100000001, 1 + (1ull << 40), 1 + (1ull << 48), 1 + (1ull << 56)};
    if (offset >= 16) {
        copy_roughly(to, to - offset, length);
    } else if (offset >= 8) {
        for (i64 at = 0; at < length; at += 8) memcpy(to + at, to + at - offset, 8);
    } else {
        u64 pattern = (load(to - offset, 8) & ((1ull << 8 * offset) - 1)) * copies[offset];
        for (i64 at = 0, step = whole_periods[offset]; at < length; at += 4 * step)
            for (int k = 0; k < 4; k++) memcpy(to + at + k * step, &pattern, 8);
    }
}

#ifdef X86
#define SHORT_ROOM 640 /* More than a sequence with lengths of one extra byte takes, with its slop. */

/* For each offset up to 16: how to repeat that many bytes, and its least multiple that is 16 or more. */
static u8 repeats[17][16], distances[17];

/* Decodes sequences until one is very long, broken or near an end. Their lengths are too irregular for the
 * processor to guess, so this avoids branches. */
__attribute__((target("ssse3"))) static void short_sequences(const u8 **source, const u8 *from_end, u8 **target,
                                                             const u8 *out, const u8 *to_end) {
    const u8 *from = *source;
    u8 *to = *target;
    while (from_end - from >= SHORT_ROOM && to_end - to >= SHORT_ROOM) {
        i64 token = from[0], long_literals = token >= 0xF0, long_match = (token & 15) == 15;
        i64 literals = (token >> 4) + (-long_literals & from[1]);
        const u8 *text = from + 1 + long_literals;
        i64 offset = load(text + literals, 2), match = 4 + (token & 15) + (-long_match & text[literals + 2]);
        if (literals == 15 + 255 || match == 4 + 15 + 255 || (u64)(offset - 1) >= (u64)(to + literals - out)) break;
        __builtin_prefetch(to + 512, 1);
        copy_roughly(to, text, literals);
        to += literals;
        i64 period = least(offset, 16), distance = offset > 16 ? offset : distances[period];
        __m128i first = _mm_loadu_si128((const void *)(to - offset));
        _mm_storeu_si128((void *)to, _mm_shuffle_epi8(first, _mm_loadu_si128((const void *)repeats[period])));
        if (match > 16) copy_roughly(to + 16, to + 16 - distance, match - 16);
        to += match;
        from = text + literals + 2 + long_match;
    }
    *source = from;
    *target = to;
}
#endif

/* Decodes one block: runs of literal bytes, each but the last followed by a match with earlier output.
 * Returns whether it filled `out` exactly. */
static int lz4_block(const u8 *from, i64 stored, u8 *out, i64 size) {
    const u8 *from_end = from + stored;
    u8 *to = out, *to_end = out + size;
    while (from < from_end) {
#ifdef X86
        if (has_sse42) short_sequences(&from, from_end, &to, out, to_end);
#endif
        i64 token = *from++, literals = token >> 4, match = token & 15;
        if (literals == 15 && !extend(&from, from_end, &literals)) return 0;
        i64 room = least(from_end - from, to_end - to) - literals;
        if (room < 0) return 0;
        if (room >= SLOP) copy_roughly(to, from, literals);
        else memcpy(to, from, literals);
        if (from_end - from - literals < 2) return from + literals == from_end && to + literals == to_end;
        to += literals;
        i64 offset = load(from + literals, 2);
        from += literals + 2;
        if (match == 15 && !extend(&from, from_end, &match)) return 0;
        match += 4;
        if ((u64)(offset - 1) >= (u64)(to - out)) return 0;
        if (to_end - to - match >= SLOP) repeat_roughly(to, offset, match);
        else if (to_end - to < match) return 0;
        else for (i64 at = 0; at < match; at++) to[at] = to[at - offset];
        to += match;
    }
    return 0;
}

INLINE void interleave(const u8 *restrict planes, u8 *restrict out, i64 values, i64 item) {
    for (i64 value = 0; value < values; value++)
        for (i64 byte = 0; byte < item; byte++) out[value * item + byte] = planes[byte * values + value];
}

enum { HEADER = 16, SHUFFLED = 1, UNSPLIT = 16, LZ4 = 32, FEWEST_SPLIT_VALUES = 128 };

/* Decodes a frame of Blosc's format 2 whose values have 1, 2, 4 or 8 bytes. Returns 0 for any other. */
static int blosc_frame(const u8 *frame, i64 stored, u8 *out, i64 size, u8 *scratch) {
    if (stored < HEADER || frame[0] != 2 || frame[1] != 1) return 0;
    i64 flags = frame[2], item = frame[3], block = load(frame + 8, 4);
    if ((i64)load(frame + 4, 4) != size || (i64)load(frame + 12, 4) != stored) return 0;
    if ((flags & ~(SHUFFLED | UNSPLIT)) != LZ4 || (item != 1 && item != 2 && item != 4 && item != 8)) return 0;
    if (block < 1 || block > size || block % item || size % item) return 0;
    int shuffled = flags & SHUFFLED && item > 1;
    for (i64 done = 0, entry = HEADER; done < size; done += block, entry += 4) {
        if (!fits(entry, 4, stored)) return 0;
        i64 at = load(frame + entry, 4), bytes = least(block, size - done);
        int split = !(flags & UNSPLIT) && bytes == block && block / item >= FEWEST_SPLIT_VALUES;
        i64 part = split ? bytes / item : bytes;
        u8 *to = shuffled ? scratch : out + done;
        for (i64 made = 0; made < bytes; made += part) {
            if (!fits(at, 4, stored)) return 0;
            i64 length = load(frame + at, 4);
            if (!fits(at + 4, length, stored)) return 0;
            if (length == part) memcpy(to + made, frame + at + 4, part);
            else if (!lz4_block(frame + at + 4, length, to + made, part)) return 0;
            at += 4 + length;
        }
        if (shuffled && item == 2) interleave(scratch, out + done, bytes / 2, 2);
        if (shuffled && item == 4) interleave(scratch, out + done, bytes / 4, 4);
        if (shuffled && item == 8) interleave(scratch, out + done, bytes / 8, 8);
    }
    return 1;
}

/* Decodes frames of `size` bytes to `places` in `out`, and flags each that it could. `scratch` has `size` bytes. */
i64 decode_blosc(const u8 *stored, i64 stored_size, const i64 *starts, const i64 *lengths, u8 *out, i64 out_size,
                 const i64 *places, i64 count, i64 size, u8 *scratch, u8 *flags) {
    for (i64 i = 0; i < count; i++) {
        if (!fits(starts[i], lengths[i], stored_size) || !fits(places[i], size, out_size)) return i;
        flags[i] = blosc_frame(stored + starts[i], lengths[i], out + places[i], size, scratch);
    }
    return DONE;
}

/* ---- Shuffling ---- */

#define MOST_BUCKET_BITS 12
#define BIN_BITS 13

/* Replaces random words by the order that sorts them. Their bits under `low` don't count, and must hold any index.
 * As the words are spread evenly, two passes by their highest bits leave little to do. */
void sort_order(u64 *words, u64 *scratch, i64 count, u64 low) {
    u32 ends[(1 << MOST_BUCKET_BITS) + 1] = {0}, bins[(1 << BIN_BITS) + 1];
    int bits = 1;
    while (bits < MOST_BUCKET_BITS && count >> bits > 1 << (BIN_BITS - 1)) bits++;
    for (i64 i = 0; i < count; i++) ends[(words[i] >> (64 - bits)) + 1]++;
    for (i64 bucket = 0; bucket < 1 << bits; bucket++) ends[bucket + 1] += ends[bucket];
    for (i64 i = 0; i < count; i++) {
        i64 place = ends[words[i] >> (64 - bits)]++;
        __builtin_prefetch(scratch + least(place + 16, count), 1);
        scratch[place] = (words[i] & ~low) | i;
    }
    for (i64 bucket = 0, first = 0; bucket < 1 << bits; first = ends[bucket++]) {
        i64 some = ends[bucket] - first;
        u64 *from = scratch + first, *to = words + first;
        memset(bins, 0, sizeof bins);
        for (i64 i = 0; i < some; i++) bins[(from[i] << bits >> (64 - BIN_BITS)) + 1]++;
        for (u32 bin = 1, sum = 0; bin <= 1 << BIN_BITS; bin++) bins[bin] = sum += bins[bin];
        for (i64 i = 0; i < some; i++) to[bins[from[i] << bits >> (64 - BIN_BITS)]++] = from[i];
        u64 largest = some ? to[0] : 0;
        for (i64 i = 1; i < some; i++) { /* An insertion sort, whose first step has no branch to guess wrong. */
            u64 word = to[i], smaller = word < largest ? word : largest;
            to[i] = largest = word < largest ? largest : word;
            i64 at = i - 1;
            for (; at > 0 && to[at - 1] > smaller; at--) to[at] = to[at - 1];
            to[at] = smaller;
        }
        for (i64 i = 0; i < some; i++) to[i] &= low;
    }
}

/* ---- Pixels ---- */

INLINE void scale_plane(const u8 *restrict from, i64 step, i64 count, float shift, float factor, float *restrict to) {
    for (i64 i = 0; i < count; i++) to[i] = (from[i * step] - shift) * factor;
}

INLINE void scale_cells(const u8 *cells, i64 count, i64 planes, i64 pixels, i64 interleaved, const float *shifts,
                        const float *factors, float *out) {
    for (i64 cell = 0; cell < count; cell++, cells += planes * pixels)
        for (i64 plane = 0; plane < planes; plane++, out += pixels) {
            if (!interleaved) scale_plane(cells + plane * pixels, 1, pixels, shifts[plane], factors[plane], out);
            else if (planes == 3) scale_plane(cells + plane, 3, pixels, shifts[plane], factors[plane], out);
            else scale_plane(cells + plane, planes, pixels, shifts[plane], factors[plane], out);
        }
}

#ifdef X86
__attribute__((target("avx2"))) static void scale_by_avx2(const u8 *cells, i64 count, i64 planes, i64 pixels,
                                                          i64 interleaved, const float *shifts, const float *factors,
                                                          float *out) {
    scale_cells(cells, count, planes, pixels, interleaved, shifts, factors, out);
}
#endif

/* Writes (x - shift) * factor, plane after plane. In `interleaved` cells, the planes of a pixel lie together. */
void scale(const u8 *cells, i64 count, i64 planes, i64 pixels, i64 interleaved, const float *shifts,
           const float *factors, float *out) {
#ifdef X86
    if (has_avx2) {
        scale_by_avx2(cells, count, planes, pixels, interleaved, shifts, factors, out);
        return;
    }
#endif
    scale_cells(cells, count, planes, pixels, interleaved, shifts, factors, out);
}

/* Call this first. Without `vectors`, the code that any processor runs is used. */
void prepare(i64 vectors) {
#ifdef X86
    has_sse42 = vectors && __builtin_cpu_supports("sse4.2");
    has_avx2 = vectors && __builtin_cpu_supports("avx2");
    for (int offset = 1; offset <= 16; offset++) {
        for (int at = 0; at < 16; at++) repeats[offset][at] = at % offset;
        distances[offset] = (15 / offset + 1) * offset;
    }
#endif
    for (u32 byte = 0; byte < 256; byte++)
        for (u32 table = 0, crc = byte; table < 8; table++) {
            for (int bit = 0; bit < 8; bit++) crc = times_x(crc);
            crc_tables[table][byte] = crc;
        }
    for (int kind = 0; kind < STRIPES; kind++) {
        u32 shift = 1u << 31;
        for (i64 bit = 0; bit < 8 * stripe_bytes[kind]; bit++) shift = times_x(shift);
        stripe_shifts[kind] = shift;
    }
}
