// The crop. kernels/__init__.py defines it; this is the kernel for pixels in host memory, and the overview's pooling.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "pixels.h"

namespace fixcore {

struct Point {
  float x, y;
};

struct Retina {
  Index size, scales, pool = 1;
  bool edge = false;
};

constexpr Index blocks_in(Index pixels, Index block) { return (pixels + block - 1) / block; }

namespace detail {

// Where a window lies along one axis: its first pixel, and the part [begin, end) of it that is in the image.
struct Span {
  Index corner = 0, begin = 0, end = 0;

  INLINE explicit Span(Index extent) : end(extent) {}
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

constexpr Index kStrip = 2048;  // The samples that are summed at a time.

// Sums `count` samples, `stride` bytes apart, down `rows` rows. Bytes go in 16 bits, which hold 257 rows of them.
template <typename Pixel, typename Sum>
INLINE void sum_rows(const char* from, Index rows, Index row_stride, Index count, Index stride, Sum* __restrict sums) {
  std::fill_n(sums, count, Sum{});
  for (Index y = 0; y < rows; ++y, from += row_stride) {
    if (stride == sizeof(Pixel)) {
      for (Index i = 0; i < count; ++i) sums[i] += read<Pixel, Sum>(from + i * sizeof(Pixel));
    } else {
      for (Index i = 0; i < count; ++i) sums[i] += read<Pixel, Sum>(from + i * stride);
    }
  }
}

// Adds up runs of `block` sums that are `step` apart. With a constant Block, the compiler does many runs at once.
template <Index Block, typename Sum>
INLINE void sum_runs(const Sum* sums, Index runs, Index block, Index step, float* __restrict out, Index out_step) {
  for (Index run = 0; run < runs; ++run) {
    std::conditional_t<std::is_integral_v<Sum>, std::int32_t, float> total = 0;
    for (Index i = 0; i < (Block ? Block : block); ++i) total += sums[(run * (Block ? Block : block) + i) * step];
    out[run * out_step] = static_cast<float>(total);
  }
}

// The means of the blocks of a window, which is `columns` by `rows` of them. A block's side is at most 256.
// Channel c of block i, counted along the rows, goes to out[i * block_step + c * channel_step].
template <typename Pixel>
INLINE void average(const Images& images, const Window& window, Index block, Index columns, Index rows, float* out,
                    Index block_step, Index channel_step) {
  using Sum = std::conditional_t<std::is_same_v<Pixel, std::uint8_t>, std::uint16_t, float>;
  const Span &xs = window.xs, &ys = window.ys;
  const Index count = columns * rows * images.channels;
  std::fill_n(out, count, 0.0f);
  if (!window.corner) return;
  // Interleaved colours are summed down the rows as one long run of samples.
  const bool packed = images.channels == 3 && images.channel_stride == sizeof(Pixel) &&
                      images.column_stride == 3 * sizeof(Pixel);
  const Index together = packed ? 3 : 1, stride = packed ? images.channel_stride : images.column_stride;
  const Index strip = kStrip / (block * together), last = (xs.end - 1) / block;
  Sum sums[kStrip];
  for (Index row = ys.begin / block; row * block < ys.end; ++row) {
    const Index top = std::max(ys.begin, row * block), height = std::min(ys.end, (row + 1) * block) - top;
    for (Index first = xs.begin / block; first <= last; first += strip) {
      const Index runs = std::min(strip, last + 1 - first);
      const Index left = std::max(xs.begin, first * block), right = std::min(xs.end, (first + runs) * block);
      const char* from = window.corner + (top - ys.begin) * window.row_stride;
      from += (left - xs.begin) * window.column_stride;
      Sum *begin = sums + (left - first * block) * together, *end = begin + (right - left) * together;
      std::fill(sums, begin, Sum{});
      std::fill(end, sums + runs * block * together, Sum{});
      for (Index channel = 0; channel < images.channels; channel += together) {
        sum_rows<Pixel>(from + channel * images.channel_stride, height, window.row_stride, end - begin, stride, begin);
        float* to = out + (row * columns + first) * block_step + channel * channel_step;
        switch (together == 1 && block_step == 1 ? block : 0) {
          case 2: sum_runs<2>(sums, runs, 2, 1, to, 1); break;
          case 4: sum_runs<4>(sums, runs, 4, 1, to, 1); break;
          case 8: sum_runs<8>(sums, runs, 8, 1, to, 1); break;
          default:
            for (Index c = 0; c < together; ++c) {
              sum_runs<0>(sums + c, runs, block, together, to + c * channel_step, block_step);
            }
        }
      }
    }
  }
  const float divisor = kWhite<Pixel> * static_cast<float>(block * block);
  for (Index i = 0; i < count; ++i) out[i] /= divisor;
}

// The window of this side on an image's first channel. Its corner is null if it misses the image.
INLINE Window locate(const Images& images, Index image, Point center, Index side) {
  const Span xs(center.x, side, images.width), ys(center.y, side, images.height);
  const Index offset = image * images.image_stride + (ys.corner + ys.begin) * images.row_stride +
                       (xs.corner + xs.begin) * images.column_stride;
  return {xs, ys, xs.end && ys.end ? images.data + offset : nullptr, images.row_stride, images.column_stride};
}

// A window that crosses the image's edge, which is repeated.
template <typename Pixel>
__attribute__((noinline)) void crop_over_edge(const Images& images, Index image, Point center, Index size, Index block,
                                              float* out) {
  const auto corner = [&](float at) {
    return static_cast<Index>(std::clamp(std::floor(at - static_cast<float>(size * block - 1) / 2), -1e12f, 1e12f));
  };
  const Index left = corner(center.x), top = corner(center.y);
  for (Index i = 0; i < images.channels * size * size; ++i) {
    const char* plane = images.data + image * images.image_stride + i / (size * size) * images.channel_stride;
    const Index x0 = left + i % size * block, y0 = top + i / size % size * block;
    double sum = 0;
    for (Index y = y0; y < y0 + block; ++y) {
      const char* row = plane + std::clamp<Index>(y, 0, images.height - 1) * images.row_stride;
      for (Index x = x0; x < x0 + block; ++x) {
        sum += read<Pixel>(row + std::clamp<Index>(x, 0, images.width - 1) * images.column_stride);
      }
    }
    out[i] = static_cast<float>(sum) / (kWhite<Pixel> * static_cast<float>(block * block));
  }
}

template <typename Pixel>
INLINE void crop(const Images& images, Index image, Point center, Retina retina, float* out) {
  const Index size = retina.size, area = size * size;
  for (Index scale = 0; scale < retina.scales; ++scale, out += images.channels * area) {
    const Index block = retina.pool << scale, side = size * block;
    const Window window = locate(images, image, center, side);
    const bool inside = window.xs.end - window.xs.begin == side && window.ys.end - window.ys.begin == side;
    if (retina.edge && !inside && std::isfinite(center.x) && std::isfinite(center.y)) {
      crop_over_edge<Pixel>(images, image, center, size, block, out);
    } else if (block > 1 || !window.corner) {
      average<Pixel>(images, window, block, size, size, out, 1, area);
    } else {
      for (Index channel = 0; channel < images.channels; ++channel) {
        Window plane = window;
        plane.corner += channel * images.channel_stride;
        copy<Pixel>(plane, size, kWhite<Pixel>, out + channel * area);
      }
    }
  }
}

template <typename Pixel>
INLINE void pool(const Images& images, Index image, Index block, float* out) {
  const Window whole{Span(images.width), Span(images.height), images.data + image * images.image_stride,
                     images.row_stride, images.column_stride};
  average<Pixel>(images, whole, block, blocks_in(images.width, block), blocks_in(images.height, block), out,
                 images.channels, 1);
}

// Rare types are compiled once, and not for each instruction set.
__attribute__((noinline)) inline void crop_rare(const Images& images, Index image, Point center, Retina retina,
                                                float* out) {
  with_pixel_type(images.type, [&](auto pixel) { crop<decltype(pixel)>(images, image, center, retina, out); });
}

__attribute__((noinline)) inline void pool_rare(const Images& images, Index image, Index block, float* out) {
  with_pixel_type(images.type, [&](auto pixel) { pool<decltype(pixel)>(images, image, block, out); });
}

INLINE void crop_any(const Images& images, Index image, Point center, Retina retina, float* out) {
  switch (images.type) {
    case PixelType::u8: return crop<std::uint8_t>(images, image, center, retina, out);
    case PixelType::f32: return crop<float>(images, image, center, retina, out);
    default: return crop_rare(images, image, center, retina, out);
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

// Writes the means of the blocks of one whole image to `out`: (rows, columns, channels).
INLINE void pool(const Images& all, Index image, Index block, float* out) {
  const Images images = all;
  if (images.type == PixelType::u8) return detail::pool<std::uint8_t>(images, image, block, out);
  detail::pool_rare(all, image, block, out);
}

// Writes the (count, each, scales, channels, size, size) glimpses of the images from `first` on to `out`, which must
// have room for kWidest floats more.
template <int Lanes>
INLINE void crop(const Images& all, Index first, Index count, const Point* centers, Index each, Retina retina,
                 float* out) {
  const Images images = all;  // A copy, which stores to `out` cannot change.
  const Index floats = retina.scales * images.channels * retina.size * retina.size;
  const bool dense = images.channels == 1 && images.column_stride == 1 && images.row_stride == images.width &&
                     (images.count == 1 || images.image_stride == images.height * images.width);
  if (dense && images.type == PixelType::u8 && retina.scales * retina.pool == 1 && !retina.edge && retina.size <= 16) {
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
