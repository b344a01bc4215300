#include "thumbnail.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "vectorised.h"

namespace fixcore {

#if defined(__x86_64__)
namespace {

#define AVX512 __attribute__((target("avx512f,avx512bw")))

using Words = Simd<kWidest>::Words;

constexpr Index kFetchAhead = 512;  // Bytes along a row.

// The sums of kWidest blocks that lie side by side, for each of a pixel's three bytes.
struct Sums {
  Words colours[3];
};

// Of four blocks that are 4 pixels wide: each one's three sums, and a zero.
template <Index Height>
AVX512 INLINE Words sum_four_blocks(const char* corner, Index row_stride) {
  constexpr __mmask16 kAll = 0xffff, kTwelveWords = 0xfff;
  // Each quarter of the vector takes one block's 12 bytes, and then sorts them by colour.
  const __m512i by_block = _mm512_setr_epi32(0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0);
  const __m512i by_colour = _mm512_setr4_epi32(0x09060300, 0x0a070401, 0x0b080502, -1);
  __m512i pairs{};  // Sums of 16 bits, two for each colour.
  UNROLL for (Index y = 0; y < Height; ++y) {
    const char* row = corner + y * row_stride;
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(row) + kFetchAhead));
    const __m512i bytes = _mm512_maskz_loadu_epi32(kTwelveWords, row);
    const __m512i sorted = _mm512_shuffle_epi8(_mm512_maskz_permutexvar_epi32(kAll, by_block, bytes), by_colour);
    pairs = _mm512_add_epi16(pairs, _mm512_maddubs_epi16(sorted, _mm512_set1_epi8(1)));
  }
  return Words(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
}

// The even or the odd lanes of two vectors that are put end to end.
AVX512 INLINE Words alternate(int first, Words left, Words right) {
  constexpr Words kEven{0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
  return Words(_mm512_permutex2var_epi32(__m512i(left), __m512i(kEven + first), __m512i(right)));
}
AVX512 INLINE Words evens(Words left, Words right) { return alternate(0, left, right); }
AVX512 INLINE Words odds(Words left, Words right) { return alternate(1, left, right); }

template <Index Width, Index Height>
AVX512 INLINE Sums sum_blocks(const char* corner, Index row_stride) {
  if constexpr (Width == 4) {
    Words fours[4];
    UNROLL for (int i = 0; i < 4; ++i) fours[i] = sum_four_blocks<Height>(corner + i * 4 * Width * 3, row_stride);
    const Words outer[] = {evens(fours[0], fours[1]), evens(fours[2], fours[3])};
    const Words middle[] = {odds(fours[0], fours[1]), odds(fours[2], fours[3])};
    return {evens(outer[0], outer[1]), evens(middle[0], middle[1]), odds(outer[0], outer[1])};
  } else {
    const Sums left = sum_blocks<Width / 2, Height>(corner, row_stride);
    const Sums right = sum_blocks<Width / 2, Height>(corner + kWidest * Width / 2 * 3, row_stride);
    Sums sums;
    UNROLL for (int c = 0; c < 3; ++c) {
      sums.colours[c] = evens(left.colours[c], right.colours[c]) + odds(left.colours[c], right.colours[c]);
    }
    return sums;
  }
}

// The means of a row of kWidest blocks or more.
template <Index Block>
AVX512 void average_blocks(const char* corner, Index row_stride, Index count, float* out, Index plane) {
  for (Index next = 0; next < count; next += kWidest) {
    const Index first = std::min(next, count - kWidest);  // The last vector overlaps the one before.
    const Sums sums = sum_blocks<Block, Block>(corner + first * Block * 3, row_stride);
    UNROLL for (int c = 0; c < 3; ++c) {
      const auto totals = __builtin_convertvector(sums.colours[c], Simd<kWidest>::Vector);
      _mm512_storeu_ps(out + c * plane + first, totals / float{255 * Block * Block});
    }
  }
}

auto kernel_for(Index block) -> decltype(&average_blocks<4>) {
  switch (block) {
    case 4: return average_blocks<4>;
    case 8: return average_blocks<8>;
    case 16: return average_blocks<16>;
    default: return nullptr;
  }
}

}  // namespace
#endif

void thumbnail_row(const Ops& ops, const Images& images, Index image, Index block, bool edge, Index row,
                   const Canvas& out) {
#if defined(__x86_64__)
  const bool is_photo = images.type == PixelType::u8 && images.channels == 3 && images.column_stride == 3 &&
                        std::abs(images.channel_stride) == 1;
  const auto average = kernel_for(block);
  const Index columns = images.width / block;
  const bool is_whole = (row + 1) * block <= images.height;
  if (is_photo && average && is_whole && columns >= kWidest && out.column_step == 1 && has_avx512()) {
    const Index lowest = images.channel_stride < 0 ? 2 : 0;  // The colour of a pixel's first byte.
    average(images.plane(image, lowest) + row * block * images.row_stride, images.row_stride, columns,
            out.data + lowest * out.channel_step, images.channel_stride * out.channel_step);
    Images rest = images;  // The block that the right edge cuts.
    rest.width %= block;
    rest.data += columns * block * 3;
    if (rest.width) pool_row(ops, rest, image, block, edge, row, {out.data + columns, 0, 1, out.channel_step});
    return;
  }
#endif
  pool_row(ops, images, image, block, edge, row, out);
}

}  // namespace fixcore
