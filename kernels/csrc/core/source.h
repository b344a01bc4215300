// A source of pixels: all that an episode knows of its image. csrc/sources/ and the bindings have the kinds.
#pragma once

#include <memory>
#include <optional>

#include "crop.h"

namespace fixcore {

constexpr Index kLongestSide = 1 << 24;  // Of an image. Beyond it, a float cannot name every pixel.

// The columns [left, right) of the rows [top, bottom).
struct Box {
  Index left, top, right, bottom;
};

// One image's pixels, and whatever keeps them alive.
struct Picture {
  Images images;
  std::shared_ptr<void> memory;

  // Dense, with its channels interleaved. The caller fills it.
  static Picture allocate(PixelType type, Size size, Index channels);
  template <typename Sample>
  Sample* samples() const {
    return static_cast<Sample*>(memory.get());
  }
};

// What an overview averages: the blocks of one image among some pixels. If those come pooled, the block is 1.
struct Thumbnail {
  Picture picture;
  Index image, block;
};

class Source {
 public:
  Source(Size size, Index channels) : size(size), channels(channels) {}
  virtual ~Source() = default;

  // The means of blocks of `factor` by `factor` pixels, which start at the box's corner. The box is inside the image.
  // A block that the box's edge cuts is the mean of the pixels that it has.
  virtual Picture region(const Box& box, Index factor) const = 0;

  // These three read regions, unless a source knows better.
  // Writes the (scales, channels, size, size) glimpse at `center`. `out` has kWidest floats to spare.
  virtual void glimpse(const Ops& ops, const Retina& retina, Point center, float* out) const;
  // Without `edge`, a block that the image's edge cuts is filled up with zeros.
  virtual Thumbnail thumbnail(Index block, bool edge) const;
  // Pixels from all over the image, by which to judge its exposure. None, if that would mean reading much of it.
  virtual std::optional<Picture> sample() const;

  Box whole() const { return {0, 0, size.width, size.height}; }
  Point extent() const { return {static_cast<float>(size.width), static_cast<float>(size.height)}; }

  const Size size;
  const Index channels;  // 1 or 3
};

// Of one image, as floats from 0 to 1. A block that the edge cuts is the mean of the pixels that it has.
Picture block_means(const Images& pixels, Index block);

}  // namespace fixcore
