// The caller's pixels, of any type and in any strides, read in place.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "simd.h"

namespace fixcore {

enum class PixelType { u8, u16, f32, f64, bit, f16, u16_swapped, f16_swapped, f32_swapped, f64_swapped };

// A (count, height, width, channels) array. Strides are bytes, of either sign.
struct Images {
  const char* data;
  PixelType type;
  Index count, height, width, channels;
  Index image_stride, row_stride, column_stride, channel_stride;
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

// The mean of a grid of at most 12 by 12 of the first image's pixels, from 0 to 1.
inline float brightness(const Images& images) {
  return with_pixel_type(images.type, [&](auto pixel) {
    using Pixel = decltype(pixel);
    using Sum = std::conditional_t<std::is_integral_v<Pixel>, Index, float>;
    const Index down = images.height / 12 + 1, across = images.width / 12 + 1;
    Sum sum = 0;
    Index count = 0;
    for (Index channel = 0; channel < images.channels; ++channel) {
      for (Index y = down / 2; y < images.height; y += down) {
        const char* row = images.data + y * images.row_stride + channel * images.channel_stride;
        for (Index x = across / 2; x < images.width; x += across, ++count) {
          sum += read<Pixel, Sum>(row + x * images.column_stride);
        }
      }
    }
    return static_cast<float>(sum) / (static_cast<float>(count) * kWhite<Pixel>);
  });
}

}  // namespace fixcore
