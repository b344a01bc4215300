// The means of blocks of pixels, for coarse glimpses and the overview. A row of blocks is first summed down the rows,
// which touches each pixel once and is all in vectors, and only then along them.
#pragma once

#include <cstdlib>

#include "pixels.h"

namespace fixcore {

namespace detail {

constexpr Index kStrip = 6144;  // The samples that are summed at a time.

// The rows of the image under one row of blocks. A row that pads the edge is there many times.
struct Band {
  const char* rows[kWidestBlock];
  Index count;
};

// Sums Vectors by Lanes bytes, from `offset` on, down the band.
template <int Lanes, int Vectors>
INLINE void sum_bytes(const Band& band, Index offset, std::uint16_t* sums) {
  typename VectorOf<std::uint16_t, Lanes>::Type totals[Vectors] = {}, bytes;
  for (Index y = 0; y < band.count; ++y) {
    UNROLL for (int v = 0; v < Vectors; ++v) {
      widen<std::uint8_t>(band.rows[y] + offset + v * Lanes, bytes);
      totals[v] += bytes;
    }
  }
  UNROLL for (int v = 0; v < Vectors; ++v) std::memcpy(sums + v * Lanes, &totals[v], sizeof bytes);
}

// Sums `count` samples, `stride` bytes apart, down the band.
template <typename Pixel, typename Sum>
void sum_samples(const Band& band, Index offset, Index count, Index stride, Sum* __restrict sums) {
  std::fill_n(sums, count, Sum{});
  for (Index y = 0; y < band.count; ++y) {
    const char* from = band.rows[y] + offset;
    if (stride == sizeof(Pixel)) {
      for (Index i = 0; i < count; ++i) sums[i] += read<Pixel, Sum>(from + i * sizeof(Pixel));
    } else {
      for (Index i = 0; i < count; ++i) sums[i] += read<Pixel, Sum>(from + i * stride);
    }
  }
}

// The same in vectors, for bytes that are adjacent.
template <int Lanes>
INLINE void sum_down(PixelType, const Band& band, Index offset, Index count, Index stride, std::uint16_t* sums) {
  constexpr int kBytes = 2 * Lanes;
  if (stride != 1 || count < kBytes) return sum_samples<std::uint8_t>(band, offset, count, stride, sums);
  Index i = 0;
  for (; i + 4 * kBytes <= count; i += 4 * kBytes) sum_bytes<kBytes, 4>(band, offset + i, sums + i);
  for (; i < count; i += kBytes) {
    i = std::min(i, count - kBytes);  // The last vector overlaps the one before.
    sum_bytes<kBytes, 1>(band, offset + i, sums + i);
  }
}

// The other types of pixel are compiled once, and not for each instruction set.
template <int Lanes>
INLINE void sum_down(PixelType type, const Band& band, Index offset, Index count, Index stride, float* sums) {
  with_pixel_type(type, [&](auto pixel) { sum_samples<decltype(pixel)>(band, offset, count, stride, sums); });
}

// Fills [begin, end) with one pixel of `step` samples. It may write the pixel's first sample to `end` too.
template <typename Sum>
INLINE void repeat(const Sum* pixel, Index step, Sum* begin, Sum* end) {
  if (step == 1) return std::fill(begin, end, Sum{*pixel});
  const typename VectorOf<Sum, 4>::Type quad{pixel[0], pixel[1], pixel[2], pixel[0]};
  for (; begin < end; begin += step) std::memcpy(begin, &quad, sizeof quad);
}

// Adds up runs of `block` pixels of one sample each. With a constant Block, the compiler does many runs at once.
template <Index Block, typename Sum>
INLINE void sum_grey(const Sum* sums, Index runs, Index block, float* __restrict totals) {
  // The bytes of a block of up to 16 by 16 sum in 16 bits.
  using Total = std::conditional_t<std::is_integral_v<Sum> && !Block, std::int32_t, Sum>;
  if (Block) block = Block;
  for (Index run = 0; run < runs; ++run) {
    Total total = 0;
    for (Index i = 0; i < block; ++i) total += sums[run * block + i];
    totals[run] = static_cast<float>(total);
  }
}

// The same for pixels that are `step` samples apart, with a pixel's three colours in a vector of four.
template <Index Block, typename Sum>
INLINE void sum_colours(const Sum* sums, Index runs, Index block, Index step, float* __restrict totals) {
  using Quad = typename VectorOf<Sum, 4>::Type;
  using Wide = typename VectorOf<std::conditional_t<std::is_integral_v<Sum>, std::int32_t, float>, 4>::Type;
  for (Index run = 0; run < runs; ++run, totals += 3) {
    Wide total{}, wide;
    if constexpr (Block) {
      Quad narrow{}, pixel;
      UNROLL for (Index i = 0; i < Block; ++i, sums += step) std::memcpy(&pixel, sums, sizeof pixel), narrow += pixel;
      widen<Sum>(&narrow, total);
    } else {
      for (Index i = 0; i < block; ++i, sums += step) widen<Sum>(sums, wide), total += wide;
    }
    Simd<4>::at(totals).v = __builtin_convertvector(total, Simd<4>::Vector);
  }
}

template <typename Sum>
INLINE void sum_along(const Sum* sums, Index runs, Index block, Index step, float* totals) {
  const auto sum = [&](auto constant) INLINED {
    constexpr Index kBlock = decltype(constant)::value;
    step == 1 ? sum_grey<kBlock>(sums, runs, block, totals) : sum_colours<kBlock>(sums, runs, block, step, totals);
  };
  switch (block) {
    case 1: return sum(std::integral_constant<Index, 1>{});
    case 2: return sum(std::integral_constant<Index, 2>{});
    case 4: return sum(std::integral_constant<Index, 4>{});
    case 8: return sum(std::integral_constant<Index, 8>{});
    case 16: return sum(std::integral_constant<Index, 16>{});
    default: return sum(std::integral_constant<Index, 0>{});
  }
}

// Writes (count, colours) totals, divided, to one row of a canvas.
INLINE void write_means(const float* totals, Index count, Index colours, float divisor, const Canvas& out) {
  float* __restrict to = out.data;
  if (out.column_step == colours && (colours == 1 || out.channel_step == 1)) {
    for (Index i = 0; i < count * colours; ++i) to[i] = totals[i] / divisor;
  } else if (colours == 3 && out.column_step == 1) {
#pragma omp simd
    for (Index i = 0; i < count; ++i) {
      to[i] = totals[3 * i] / divisor;
      to[out.channel_step + i] = totals[3 * i + 1] / divisor;
      to[2 * out.channel_step + i] = totals[3 * i + 2] / divisor;
    }
  } else {
    for (Index c = 0; c < colours; ++c) {
      float* plane = to + c * out.channel_step;
      for (Index i = 0; i < count; ++i) plane[i * out.column_step] = totals[i * colours + c] / divisor;
    }
  }
}

// A window on `colours` channels at once, whose samples start at `plane`. Pixels are `step` samples apart.
template <int Lanes, typename Sum>
INLINE void average_plane(const Images& images, const char* plane, Index colours, Index step, const Window& window,
                          const Canvas& out) {
  const Index block = window.block, strip = kStrip / (block * step), stride = images.column_stride / step;
  const float divisor = white_level(images.type) * static_cast<float>(block * block);
  Band band;
  Sum sums[kStrip + 1];
  float totals[kStrip + 1];
  for (Index row = 0; row < window.rows; ++row) {
    band.count = 0;
    for (Index y = window.top + row * block; y < window.top + (row + 1) * block; ++y) {
      const Index nearest = std::clamp<Index>(y, 0, images.height - 1);
      if (window.edge || nearest == y) band.rows[band.count++] = plane + nearest * images.row_stride;
    }
    for (Index column = 0; column < window.columns; column += strip) {
      const Index runs = std::min(strip, window.columns - column);
      const Span span(window.left + column * block, runs * block, images.width, window.edge);
      const Index begin = span.begin * step, end = span.end * step, all = runs * block * step;
      if (begin < end) {
        sums[end - 1] = 0;  // It may be an alpha, which is not the caller's to read.
        const Index count = end - begin - (step - colours);
        sum_down<Lanes>(images.type, band, span.first * images.column_stride, count, stride, sums + begin);
      }
      if (window.edge) {
        repeat(sums + begin, step, sums, sums + begin), repeat(sums + end - step, step, sums + end, sums + all);
      } else {
        std::fill(sums, sums + begin, Sum{}), std::fill(sums + end, sums + all, Sum{});
      }
      sums[all] = 0;  // The last pixel's fourth lane.
      sum_along(sums, runs, block, step, totals);
      float* to = out.data + row * out.row_step + column * out.column_step;
      write_means(totals, runs, colours, divisor, {to, 0, out.column_step, out.channel_step});
    }
  }
}

}  // namespace detail

// Writes the mean of each of the window's blocks, from 0 to 1.
template <int Lanes>
INLINE void average(const Images& images, const Window& window, const Canvas& out) {
  // Interleaved colours (RGB, or a view of BGR or RGBA) are summed down the rows as one long run of samples.
  const Index sample = pixel_size(images.type), column = images.column_stride;
  const bool interleaved = images.channels == 3 && std::abs(images.channel_stride) == sample &&
                           (column == 3 * sample || column == 4 * sample);
  const Index colours = interleaved ? 3 : 1, step = interleaved ? column / sample : 1;
  const bool reversed = interleaved && images.channel_stride < 0;
  for (Index channel = reversed ? 2 : 0; channel < images.channels; channel += colours) {
    const char* plane = images.plane(window.image, channel);
    const Index channel_step = reversed ? -out.channel_step : out.channel_step;
    const Canvas to{out.data + channel * out.channel_step, out.row_step, out.column_step, channel_step};
    if (images.type == PixelType::u8) {
      detail::average_plane<Lanes, std::uint16_t>(images, plane, colours, step, window, to);
    } else {
      detail::average_plane<Lanes, float>(images, plane, colours, step, window, to);
    }
  }
}

}  // namespace fixcore
