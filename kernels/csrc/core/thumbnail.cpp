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

constexpr Index kRows = 4;  // Summed in one pass along them. From the cache, more rows at once come more slowly.

// The sums of kWidest blocks that lie side by side, for each of a pixel's three bytes.
struct Sums {
  Words colours[3];
};

// Of the four blocks of 4 by kRows pixels that begin `skip` words after `corner`: each one's three sums, and a zero.
// It reads a whole vector from each row.
AVX512 INLINE Words sum_four_blocks(const char* corner, int skip, Index row_stride) {
  // Each quarter of the vector takes one block's 12 bytes, and then sorts them by colour.
  const auto by_block = __m512i(Words{0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0} + skip);
  const __m512i by_colour = _mm512_setr4_epi32(0x09060300, 0x0a070401, 0x0b080502, -1);
  constexpr __mmask16 kAll = 0xffff;
  __m512i pairs{};  // Sums of 16 bits, two for each colour.
  UNROLL for (Index y = 0; y < kRows; ++y) {
    // For the next pass. A prefetch cannot fault, so it may reach past the image.
    const auto below = reinterpret_cast<std::uintptr_t>(corner) + (y + kRows) * row_stride;
    __builtin_prefetch(reinterpret_cast<const void*>(below));
    const __m512i bytes = _mm512_maskz_permutexvar_epi32(kAll, by_block, _mm512_loadu_si512(corner + y * row_stride));
    pairs = _mm512_add_epi16(pairs, _mm512_maddubs_epi16(_mm512_shuffle_epi8(bytes, by_colour), _mm512_set1_epi8(1)));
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

// Of blocks that are `Width` by kRows pixels.
template <Index Width>
AVX512 INLINE Sums sum_blocks(const char* corner, Index row_stride) {
  if constexpr (Width == 4) {
    // The last load starts 16 bytes early, so that it ends with the blocks.
    const Words fours[] = {sum_four_blocks(corner, 0, row_stride), sum_four_blocks(corner + 48, 0, row_stride),
                           sum_four_blocks(corner + 96, 0, row_stride), sum_four_blocks(corner + 128, 4, row_stride)};
    const Words outer[] = {evens(fours[0], fours[1]), evens(fours[2], fours[3])};
    const Words middle[] = {odds(fours[0], fours[1]), odds(fours[2], fours[3])};
    return {evens(outer[0], outer[1]), evens(middle[0], middle[1]), odds(outer[0], outer[1])};
  } else {
    const Sums left = sum_blocks<Width / 2>(corner, row_stride);
    const Sums right = sum_blocks<Width / 2>(corner + kWidest * Width / 2 * 3, row_stride);
    Sums sums;
    UNROLL for (int c = 0; c < 3; ++c) {
      sums.colours[c] = evens(left.colours[c], right.colours[c]) + odds(left.colours[c], right.colours[c]);
    }
    return sums;
  }
}

// The means of a row of blocks, whose `count` is a multiple of kWidest. Their sums are exact as floats.
template <Index Block>
AVX512 void average_blocks(const char* corner, Index row_stride, Index count, float* out, Index plane) {
  using S = Simd<kWidest>;
  for (Index y = 0; y < Block; y += kRows) {
    for (Index x = 0; x < count; x += kWidest) {
      const Sums sums = sum_blocks<Block>(corner + y * row_stride + x * Block * 3, row_stride);
      UNROLL for (int c = 0; c < 3; ++c) {
        S::Vector total = __builtin_convertvector(sums.colours[c], S::Vector);
        if (y > 0) total += S::at(out + c * plane + x).v;
        if (y + kRows == Block) total /= float{255 * Block * Block};
        S::at(out + c * plane + x).v = total;
      }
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
    const auto average_columns = [&](Index first, Index count) {
      average(images.plane(image, lowest) + (row * images.row_stride + first * 3) * block, images.row_stride, count,
              out.data + lowest * out.channel_step + first, images.channel_stride * out.channel_step);
    };
    average_columns(0, columns / kWidest * kWidest);
    if (columns % kWidest) average_columns(columns - kWidest, kWidest);  // The last vector overlaps the one before.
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
