// The caller's pixels, of any type and in any strides, read in place.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "simd.h"

namespace fixcore {

enum class PixelType { u8, u16, f32, f64, bit, f16, u16_swapped, f16_swapped, f32_swapped, f64_swapped };

struct Size {
  Index width, height;

  Index area() const { return width * height; }
  Index longer_side() const { return std::max(width, height); }
  bool operator==(Size other) const { return width == other.width && height == other.height; }
};

// A (count, height, width, channels) array. Strides are bytes, of either sign.
struct Images {
  const char* data;
  PixelType type;
  Index count, height, width, channels;
  Index image_stride, row_stride, column_stride, channel_stride;

  Size size() const { return {width, height}; }
  const char* plane(Index image, Index channel) const { return data + image * image_stride + channel * channel_stride; }
};

// In pixels. Pixel i covers [i, i + 1).
struct Point {
  float x, y;
};

// The point, with the other's coordinate wherever its own is NaN.
inline Point filled(Point point, Point other) {
  return {std::isnan(point.x) ? other.x : point.x, std::isnan(point.y) ? other.y : point.y};
}

// Where the floats of a picture go. Steps are in floats.
struct Canvas {
  float* data;
  Index row_step, column_step, channel_step;
};

constexpr Index kWidestBlock = 256;  // A column of its bytes sums in 16 bits.

// A part of an image, as `columns` by `rows` square blocks of pixels. It may lie outside the image.
struct Window {
  Index image, left, top, block, columns, rows;
  bool edge;  // Whether a pixel outside the image is the nearest one inside, rather than 0.
};

// Glimpses of `count` images from `first` on, at (count, each) centres.
struct Glimpses {
  Index first, count, each;
  const Point* centers;
  float* out;  // (count, each, scales, channels, size, size), with kWidest floats to spare
};

// A run of `count` pixels along one axis, of which [begin, end) are in the image. Pixel `begin` is the image's `first`.
struct Span {
  Index begin, end, first;

  // With `edge`, a run that misses the image is moved to touch it, which changes none of its values.
  INLINE Span(Index start, Index count, Index extent, bool edge) {
    if (edge) start = std::clamp(start, 1 - count, extent - 1);
    begin = std::clamp<Index>(-start, 0, count), end = std::clamp(extent - start, begin, count);
    first = std::clamp<Index>(start, 0, extent - 1);
  }
};

struct Bit {
  std::uint8_t byte;
  explicit operator float() const { return byte != 0; }
};

struct Half {
  std::uint16_t bits;
  explicit operator float() const {
    const std::uint32_t magnitude = (bits & 0x7fffu) << 13;
    const float value = (bits & 0x7c00) == 0x7c00 ? bit_cast<float>(magnitude | 0x7f800000u)
                                                  : bit_cast<float>(magnitude) * 0x1p112f;
    return bits >> 15 ? -value : value;
  }
};

// In the other byte order.
template <typename Pixel>
struct Swapped {
  char bytes[sizeof(Pixel)];
  explicit operator float() const {
    Swapped reversed;
    std::reverse_copy(bytes, bytes + sizeof bytes, reversed.bytes);
    return static_cast<float>(bit_cast<Pixel>(reversed));
  }
};

template <typename Pixel>
constexpr float kWhite = 1;
template <>
inline constexpr float kWhite<std::uint8_t> = 255;
template <>
inline constexpr float kWhite<std::uint16_t> = 65535;
template <>
inline constexpr float kWhite<Swapped<std::uint16_t>> = 65535;

// memcpy, because a NumPy array need not be aligned.
template <typename Pixel, typename Result = float>
INLINE Result read(const char* address) {
  Pixel pixel;
  std::memcpy(&pixel, address, sizeof pixel);
  return static_cast<Result>(pixel);
}

template <typename Function>
auto with_pixel_type(PixelType type, const Function& function) {
  switch (type) {
    case PixelType::u8: return function(std::uint8_t{});
    case PixelType::u16: return function(std::uint16_t{});
    case PixelType::f32: return function(float{});
    case PixelType::f64: return function(double{});
    case PixelType::bit: return function(Bit{});
    case PixelType::f16: return function(Half{});
    case PixelType::u16_swapped: return function(Swapped<std::uint16_t>{});
    case PixelType::f16_swapped: return function(Swapped<Half>{});
    case PixelType::f32_swapped: return function(Swapped<float>{});
    default: return function(Swapped<double>{});
  }
}

inline Index pixel_size(PixelType type) {
  return with_pixel_type(type, [](auto pixel) -> Index { return sizeof pixel; });
}

inline float white_level(PixelType type) {
  return with_pixel_type(type, [](auto pixel) { return kWhite<decltype(pixel)>; });
}

// The mean of a grid of at most 12 by 12 of an image's pixels, from 0 to 1.
inline float brightness(const Images& images, Index image) {
  return with_pixel_type(images.type, [&](auto pixel) {
    using Pixel = decltype(pixel);
    using Sum = std::conditional_t<std::is_integral_v<Pixel>, Index, float>;
    const Index down = images.height / 12 + 1, across = images.width / 12 + 1;
    Sum sum = 0;
    Index count = 0;
    for (Index channel = 0; channel < images.channels; ++channel) {
      for (Index y = down / 2; y < images.height; y += down) {
        const char* row = images.plane(image, channel) + y * images.row_stride;
        for (Index x = across / 2; x < images.width; x += across, ++count) {
          sum += read<Pixel, Sum>(row + x * images.column_stride);
        }
      }
    }
    return static_cast<float>(sum) / (static_cast<float>(count) * kWhite<Pixel>);
  });
}

// Whether a grid of at most 64 by 64 of an image's pixels is all within `flat`, from 0 to 1, of the first.
inline bool is_blank(const Images& images, Index image, float flat) {
  return with_pixel_type(images.type, [&](auto pixel) {
    using Pixel = decltype(pixel);
    const Index down = images.height / 64 + 1, across = images.width / 64 + 1, rows = blocks_in(images.height, down);
    for (Index channel = 0; channel < images.channels; ++channel) {
      const char* plane = images.plane(image, channel);
      const float first = read<Pixel>(plane);
      for (Index i = 0; i < rows; ++i) {
        const char* row = plane + (i + rows / 2) % rows * down * images.row_stride;  // A subject is likeliest here.
        for (Index x = 0; x < images.width; x += across) {
          if (!(std::abs(read<Pixel>(row + x * images.column_stride) - first) <= flat * kWhite<Pixel>)) return false;
        }
      }
    }
    return true;
  });
}

}  // namespace fixcore
