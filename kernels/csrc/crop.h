// The crop. kernels/__init__.py defines it; this is the kernel for pixels in host memory.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "simd.h"

namespace fixcore {

enum class PixelType { u8, u16, f32, f64 };

// The caller's (count, height, width, channels) array, read in place. Strides are bytes, of either sign.
struct Images {
  const char* data;
  PixelType type;
  Index count, height, width, channels;
  Index image_stride, row_stride, column_stride, channel_stride;
};

struct Point {
  float x, y;
};

struct Retina {
  Index size, scales;
};

namespace detail {

// memcpy, because a NumPy array need not be aligned.
template <typename Pixel>
INLINE float read(const char* address) {
  Pixel pixel;
  std::memcpy(&pixel, address, sizeof pixel);
  return static_cast<float>(pixel);
}

// Where a window lies along one axis: its first pixel, and the part [begin, end) of it that is in the image.
struct Span {
  Index corner = 0, begin = 0, end = 0;

  INLINE Span(float center, Index side, Index extent) {
    const double first = std::floor(center - static_cast<float>(side - 1) / 2);
    if (!(first > static_cast<double>(-side) && first < static_cast<double>(extent))) return;  // NaN too
    corner = static_cast<Index>(first);
    begin = std::max<Index>(0, -corner);
    end = std::min(side, extent - corner);
  }
};

// One channel of an image under one window. `corner` is the first pixel of the part that is in the image.
struct Window {
  Span xs, ys;
  const char* corner;
  Index row_stride, column_stride;
};

template <typename Pixel>
INLINE void copy(const Window& window, Index size, float white, float* out) {
  const Index run = window.xs.end - window.xs.begin, rows = window.ys.end - window.ys.begin;
  if (run < size || rows < size) std::fill_n(out, size * size, 0.0f);
  out += window.ys.begin * size + window.xs.begin;
  for (Index y = 0; y < rows; ++y, out += size) {
    const char* from = window.corner + y * window.row_stride;
    if (window.column_stride == sizeof(Pixel)) {
      for (Index x = 0; x < run; ++x) out[x] = read<Pixel>(from + x * sizeof(Pixel)) / white;
    } else {
      for (Index x = 0; x < run; ++x) out[x] = read<Pixel>(from + x * window.column_stride) / white;
    }
  }
}

template <typename Pixel>
INLINE void average(const Window& window, Index size, Index scale, float white, float* out) {
  const Span &xs = window.xs, &ys = window.ys;
  std::fill_n(out, size * size, 0.0f);
  for (Index y = ys.begin; y < ys.end; ++y) {
    const char* from = window.corner + (y - ys.begin) * window.row_stride;
    float* sums = out + (y >> scale) * size;
    // Across the blocks first, so that no addition waits for the one before.
    for (Index offset = 0; offset < Index{1} << scale; ++offset) {
      for (Index x = xs.begin + offset; x < xs.end; x += Index{1} << scale) {
        sums[x >> scale] += read<Pixel>(from + (x - xs.begin) * window.column_stride);
      }
    }
  }
  const float divisor = white * static_cast<float>(Index{1} << 2 * scale);
  for (Index i = 0; i < size * size; ++i) out[i] /= divisor;
}

// The window of this side on an image's first channel. Its corner is null if it misses the image.
INLINE Window locate(const Images& images, Index image, Point center, Index side) {
  const Span xs(center.x, side, images.width), ys(center.y, side, images.height);
  const Index offset = image * images.image_stride + (ys.corner + ys.begin) * images.row_stride +
                       (xs.corner + xs.begin) * images.column_stride;
  return {xs, ys, xs.end && ys.end ? images.data + offset : nullptr, images.row_stride, images.column_stride};
}

template <typename Pixel>
INLINE void crop(const Images& images, Index image, Point center, Retina retina, float* out) {
  constexpr float white = std::is_integral_v<Pixel> ? static_cast<float>(std::numeric_limits<Pixel>::max()) : 1;
  const Index size = retina.size, area = size * size;
  for (Index scale = 0; scale < retina.scales; ++scale) {
    const Window first = locate(images, image, center, size << scale);
    for (Index channel = 0; channel < images.channels; ++channel, out += area) {
      if (!first.corner) {
        std::fill_n(out, area, 0.0f);
        continue;
      }
      Window window = first;
      window.corner += channel * images.channel_stride;
      if (scale > 0) {
        average<Pixel>(window, size, scale, white, out);
      } else {
        copy<Pixel>(window, size, white, out);
      }
    }
  }
}

INLINE void crop_any(const Images& images, Index image, Point center, Retina retina, float* out) {
  switch (images.type) {
    case PixelType::u8: return crop<std::uint8_t>(images, image, center, retina, out);
    case PixelType::u16: return crop<std::uint16_t>(images, image, center, retina, out);
    case PixelType::f32: return crop<float>(images, image, center, retina, out);
    case PixelType::f64: return crop<double>(images, image, center, retina, out);
  }
}

// The common case: one small window on a dense plane of bytes. Each row is one masked load of 16 pixels, so no
// branch depends on which edges it crosses. It writes up to 15 floats past the glimpse.
// Returns false, having done nothing, if the window misses the image or a load would leave the array.
template <int Lanes>
INLINE bool crop_small(const Images& images, Index image, Point center, Index size, float* out) {
  const float half = static_cast<float>(size - 1) / 2;
  const float left = std::floor(center.x - half), top = std::floor(center.y - half);
  if (!(std::abs(left) < 1e9f && std::abs(top) < 1e9f)) return false;
  const Index x = static_cast<Index>(left), y = static_cast<Index>(top), width = images.width, height = images.height;
  if (x <= -size || x >= width || y <= -size || y >= height) return false;
  const Index first = (image * height + y) * width + x;
  if (first < 0 || first + (size - 1) * width + 16 > images.count * height * width) return false;

  const Bytes columns{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const auto before = [&](Index end) { return columns < static_cast<std::uint8_t>(std::clamp<Index>(end, 0, 16)); };
  const Bytes inside = reinterpret_cast<Bytes>(before(width - x) & ~before(-x));
  const char* from = images.data + first;
  for (Index row = 0; row < size; ++row, from += width, out += size) {
    Bytes bytes;
    std::memcpy(&bytes, from, 16);
    bytes &= inside;
    // Dividing by infinity blanks a row that is above or below the image.
    const float whites[] = {std::numeric_limits<float>::infinity(), 255};
    const float white = whites[static_cast<std::uint64_t>(y + row) < static_cast<std::uint64_t>(height)];
    Simd<16>::Vector pixels;
    widen<Lanes>(bytes, pixels);
    Simd<16>::at(out).v = pixels / white;
  }
  return true;
}

// Out of line, which leaves the registers of the loop that calls it to crop_small.
__attribute__((noinline))
inline void crop_bytes(const Images& images, Index image, Point center, Index size, float* out) {
  crop<std::uint8_t>(images, image, center, {size, 1}, out);
}

// Starts to fetch the rows of a window that is soon to be cropped. A small crop mostly waits for memory.
INLINE void prefetch(const Images& images, Index image, Point center, Index size) {
  if (!(std::abs(center.x) < 1e9f && std::abs(center.y) < 1e9f)) return;
  // A prefetch cannot fault, so the address may be anything.
  const auto x = static_cast<std::uintptr_t>(static_cast<Index>(center.x));
  const auto y = static_cast<std::uintptr_t>(static_cast<Index>(center.y) - size / 2);
  auto address = reinterpret_cast<std::uintptr_t>(images.data) + image * images.image_stride;
  address += y * images.row_stride + x * images.column_stride;
  for (Index row = 0; row < size; ++row, address += images.row_stride) {
    __builtin_prefetch(reinterpret_cast<const void*>(address));
  }
}

}  // namespace detail

// Writes the (count, each, scales, channels, size, size) glimpses of the images from `first` on to `out`, which must
// have room for kWidest floats more.
template <int Lanes>
INLINE void crop(const Images& all, Index first, Index count, const Point* centers, Index each, Retina retina,
                 float* out) {
  const Images images = all;  // A copy, which stores to `out` cannot change.
  const Index floats = retina.scales * images.channels * retina.size * retina.size;
  const bool dense = images.channels == 1 && images.column_stride == 1 && images.row_stride == images.width &&
                     (images.count == 1 || images.image_stride == images.height * images.width);
  if (dense && images.type == PixelType::u8 && retina.scales == 1 && retina.size <= 16) {
    for (Index image = first; image < first + count; ++image) {
      for (Index i = 0; i < each; ++i, ++centers, out += floats) {
        if (detail::crop_small<Lanes>(images, image, *centers, retina.size, out)) continue;
        detail::crop_bytes(all, image, *centers, retina.size, out);
      }
    }
    return;
  }
  for (Index image = first; image < first + count; ++image) {
    for (Index i = 0; i < each; ++i, ++centers, out += floats) {
      if (image + 2 < first + count) detail::prefetch(images, image + 2, centers[2 * each], retina.size);
      detail::crop_any(images, image, *centers, retina, out);
    }
  }
}

}  // namespace fixcore
