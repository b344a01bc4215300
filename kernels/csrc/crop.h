// The crop. kernels/__init__.py defines it; this is the kernel for pixels in host memory.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

namespace fixcore {

using Index = std::int64_t;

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
float read(const char* address) {
  Pixel pixel;
  std::memcpy(&pixel, address, sizeof pixel);
  return static_cast<float>(pixel);
}

// Where a window lies along one axis: its first pixel, and the part [begin, end) of it that is in the image.
struct Span {
  Index corner = 0, begin = 0, end = 0;

  Span(float center, Index side, Index extent) {
    const double first = std::floor(center - static_cast<float>(side - 1) / 2);
    if (!(first > static_cast<double>(-side) && first < static_cast<double>(extent))) return;  // NaN too
    corner = static_cast<Index>(first);
    begin = std::max<Index>(0, -corner);
    end = std::min(side, extent - corner);
  }
};

template <typename Pixel>
void crop(const Images& images, Index image, Point center, Retina retina, float* out) {
  constexpr float white = std::is_integral_v<Pixel> ? static_cast<float>(std::numeric_limits<Pixel>::max()) : 1;
  const Index size = retina.size, area = size * size;
  std::fill_n(out, retina.scales * images.channels * area, 0.0f);
  for (Index scale = 0; scale < retina.scales; ++scale) {
    const Span xs(center.x, size << scale, images.width), ys(center.y, size << scale, images.height);
    const float divisor = white * static_cast<float>(Index{1} << 2 * scale);
    for (Index channel = 0; channel < images.channels; ++channel, out += area) {
      const char* plane = images.data + image * images.image_stride + channel * images.channel_stride;
      for (Index y = ys.begin; y < ys.end; ++y) {
        const char* row = plane + (ys.corner + y) * images.row_stride;
        float* sums = out + (y >> scale) * size;
        for (Index x = xs.begin; x < xs.end; ++x) {
          sums[x >> scale] += read<Pixel>(row + (xs.corner + x) * images.column_stride);
        }
      }
      for (Index i = 0; i < area; ++i) out[i] /= divisor;
    }
  }
}

}  // namespace detail

// Writes the (scales, channels, size, size) glimpse of one image to `out`.
inline void crop(const Images& images, Index image, Point center, Retina retina, float* out) {
  switch (images.type) {
    case PixelType::u8: return detail::crop<std::uint8_t>(images, image, center, retina, out);
    case PixelType::u16: return detail::crop<std::uint16_t>(images, image, center, retina, out);
    case PixelType::f32: return detail::crop<float>(images, image, center, retina, out);
    case PixelType::f64: return detail::crop<double>(images, image, center, retina, out);
  }
}

}  // namespace fixcore
