// Windows of single pixels, copied from dense rows of the common types to (channels, size, size) floats.
#pragma once

#include "pixels.h"

namespace fixcore {

enum class RowLayout { bytes, rgb_bytes, floats, other };

inline RowLayout row_layout(const Images& images) {
  if (images.type == PixelType::f32 && images.column_stride == sizeof(float)) return RowLayout::floats;
  if (images.type != PixelType::u8) return RowLayout::other;
  if (images.channels == 3 && images.channel_stride == 1 && images.column_stride == 3) return RowLayout::rgb_bytes;
  return images.column_stride == 1 ? RowLayout::bytes : RowLayout::other;
}

// The first pixel of a window along one axis. One that is far away, or NaN, comes nearer but stays outside the image.
INLINE Index corner(float center, Index side) {
  constexpr float kFar = 0x1p40f;
  const float first = std::floor(center - static_cast<float>(side - 1) / 2);
  return static_cast<Index>(std::abs(first) < kFar ? first : first > 0 ? kFar : -kFar);
}

namespace detail {

// Two shuffles give each RGB pixel a word: three words go to each group of four, and then three bytes to each word.
constexpr int word_for(int word) { return word / 4 * 3 + word % 4; }
constexpr int byte_for(int byte) { return byte / 16 * 16 + byte % 16 / 4 * 3 + byte % 4; }

// Lanes pixels, whose colours come out as floats from 0 to 1. RGB pixels are read as if they had four bytes each.
template <int Lanes, typename Pixel, int Colours>
class Pixels {
 public:
  using Vector = typename Simd<Lanes>::Vector;
  using Words = typename Simd<Lanes>::Words;

  INLINE explicit Pixels(const char* from) {
    if constexpr (sizeof(Pixel) * Colours == 1) {
      widen<std::uint8_t>(from, words_);
    } else {
      std::memcpy(&words_, from, sizeof words_);
    }
    if constexpr (Colours == 3) {
      shuffle<word_for>(words_, std::make_integer_sequence<int, Lanes>{});
      auto bytes = reinterpret_cast<typename VectorOf<std::int8_t, 4 * Lanes>::Type>(words_);
      shuffle<byte_for>(bytes, std::make_integer_sequence<int, 4 * Lanes>{});
      words_ = reinterpret_cast<Words>(bytes);
    }
  }

  INLINE void get(int colour, Vector& floats) const {
    if constexpr (std::is_same_v<Pixel, float>) {
      floats = reinterpret_cast<Vector>(words_);
    } else {
      const int unit = 1 << 8 * colour;
      floats = __builtin_convertvector(Colours == 3 ? words_ & 255 * unit : words_, Vector);
      // For every byte this rounds as a division by 255 does, in a fraction of its time. The first product is exact.
      floats = floats * (257.0f / 65536 / unit) + floats * (1.0f / 65536 / 255 / unit);
    }
  }

 private:
  Words words_;
};

// A prefetch cannot fault, so its address may be anything. A crop mostly waits for memory.
INLINE std::uintptr_t address_of(const Images& images, const char* plane, Index x, Index y) {
  using Wrapping = std::uintptr_t;
  return reinterpret_cast<Wrapping>(plane) + Wrapping(y) * images.row_stride + Wrapping(x) * images.column_stride;
}

INLINE void prefetch(std::uintptr_t address) { __builtin_prefetch(reinterpret_cast<const void*>(address)); }

// The part of the window that is in the image.
template <int Lanes, typename Pixel, int Colours>
INLINE void copy(const Images images, const Window& window, const Window& next, float* out) {
  constexpr Index kBytes = Colours * sizeof(Pixel);
  constexpr Index kSpare = Colours == 3 ? blocks_in(Lanes, 3) : 0;  // The pixels by which a load overshoots.
  const Index size = window.columns, area = size * size;
  const Span xs(window.left, size, images.width, window.edge), ys(window.top, size, images.height, window.edge);
  const Index run = xs.end - xs.begin, safe = std::min(run, images.width - xs.first - kSpare);
  for (Index channel = 0; channel < images.channels; channel += Colours, out += Colours * area) {
    const char* from = images.plane(window.image, channel) + ys.first * images.row_stride + xs.first * kBytes;
    auto soon = address_of(images, images.plane(next.image, channel), next.left, next.top + ys.begin);
    for (Index y = ys.begin; y < ys.end; ++y, from += images.row_stride, soon += images.row_stride) {
      for (Index byte = 0; byte < size * kBytes + 63; byte += 64) prefetch(soon + byte);
      float* to = out + y * size + xs.begin;
      const auto copy_vector = [&](Index x) INLINED {
        const Pixels<Lanes, Pixel, Colours> pixels(from + x * kBytes);
        typename Simd<Lanes>::Vector floats;
        UNROLL for (int c = 0; c < Colours; ++c) pixels.get(c, floats), Simd<Lanes>::at(to + c * area + x).v = floats;
      };
      Index x = 0;
      if (safe >= Lanes) {
        for (; x + Lanes < safe; x += Lanes) copy_vector(x);
        copy_vector(safe - Lanes), x = safe;  // The last vector overlaps the one before.
      }
      for (; x < run; ++x) {
        for (int c = 0; c < Colours; ++c) to[c * area + x] = read<Pixel>(from + x * kBytes + c) / kWhite<Pixel>;
      }
    }
  }
}

// Any kWidest of these in a row are a mask of the first few lanes.
constexpr std::int32_t kStairs[2 * kWidest] = {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};

// Each row is one masked load of kWidest pixels, so no branch depends on which edges a window crosses.
template <int Lanes, typename Pixel, int Colours>
INLINE Index copy_small(const Images images, const Index size, const Glimpses glimpses, Index done) {
  using S = Simd<Lanes>;
  constexpr Index kBytes = Colours * sizeof(Pixel), kVectors = kWidest / Lanes;
  constexpr Index kAhead = 4;  // The images by which fetching runs ahead.
  const Index width = images.width, height = images.height, planes = images.channels / Colours;
  const Index last = (images.count * planes - planes + 1) * height * width - (size - 1) * width - 2 * kWidest;
  const Index total = glimpses.count * glimpses.each, ahead = kAhead * glimpses.each;
  float* out = glimpses.out + done * images.channels * size * size;
  typename S::Words masks[2][kVectors] = {}, left, right;  // For a row outside the image, and for one inside.

  for (Index image = glimpses.first + done / glimpses.each, i = done % glimpses.each; done < total; ++done) {
    const Index x = std::clamp(corner(glimpses.centers[done].x, size), -size, width);
    const Index y = std::clamp(corner(glimpses.centers[done].y, size), -size, height);
    const Index first = (image * planes * height + y) * width + x;
    if (first < 0 || first > last) break;
    UNROLL for (int v = 0; v < kVectors; ++v) {
      std::memcpy(&left, kStairs + kWidest - std::max<Index>(-x, 0) + v * Lanes, sizeof left);
      std::memcpy(&right, kStairs + kWidest - std::min(width - x, +kWidest) + v * Lanes, sizeof right);
      masks[1][v] = right & ~left;
    }
    const Point next = glimpses.centers[std::min(done + ahead, total - 1)];
    const auto to_next = address_of(images, nullptr, corner(next.x, size) - x, corner(next.y, size) - y) +
                         kAhead * static_cast<std::uintptr_t>(images.image_stride);
    for (Index plane = 0; plane < planes; ++plane) {
      UNROLL for (int colour = 0; colour < Colours; ++colour) {
        const char* from = images.data + (first + plane * height * width) * kBytes;
        for (Index row = y; row < y + size; ++row, from += width * kBytes, out += size) {
          const auto soon = reinterpret_cast<std::uintptr_t>(from) + to_next;
          if (colour == 0) prefetch(soon);
          if (colour == 0 && kBytes > 1) prefetch(soon + (size - 1) * kBytes);
          const auto* mask = masks[static_cast<std::uint64_t>(row) < static_cast<std::uint64_t>(height)];
          UNROLL for (int v = 0; v < kVectors; ++v) {
            typename S::Vector pixels;
            Pixels<Lanes, Pixel, Colours>(from + v * Lanes * kBytes).get(colour, pixels);
            const auto kept = reinterpret_cast<typename S::Words>(pixels) & mask[v];
            S::at(out + v * Lanes).v = reinterpret_cast<typename S::Vector>(kept);
          }
        }
      }
    }
    if (++i == glimpses.each) i = 0, ++image;
  }
  return done;
}

}  // namespace detail

// Writes the part of the window that is in the image, and meanwhile fetches the `next` one.
template <int Lanes>
INLINE void copy(const Images& images, const Window& window, const Window& next, float* out) {
  switch (row_layout(images)) {
    case RowLayout::bytes: return detail::copy<Lanes, std::uint8_t, 1>(images, window, next, out);
    case RowLayout::rgb_bytes: return detail::copy<Lanes, std::uint8_t, 3>(images, window, next, out);
    default: return detail::copy<Lanes, float, 1>(images, window, next, out);
  }
}

// For windows of up to kWidest pixels, padded with zeros, on an array with no gaps. Goes on from glimpse `done` until
// a load would leave the array, and returns how many are then done.
template <int Lanes>
INLINE Index copy_small(const Images& images, Index size, const Glimpses& glimpses, Index done) {
  switch (row_layout(images)) {
    case RowLayout::bytes: return detail::copy_small<Lanes, std::uint8_t, 1>(images, size, glimpses, done);
    case RowLayout::rgb_bytes: return detail::copy_small<Lanes, std::uint8_t, 3>(images, size, glimpses, done);
    default: return detail::copy_small<Lanes, float, 1>(images, size, glimpses, done);
  }
}

}  // namespace fixcore
