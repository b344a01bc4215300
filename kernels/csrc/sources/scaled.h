// Another source at a new size. Only what is asked for is scaled.
#pragma once

#include "../core/source.h"

namespace fixcore {

// How one region of a scaled image is made: what to read of the original, and the arithmetic on that.
class Resampling {
 public:
  // `wanted` and `factor` are as for Source::region, on the scaled image.
  Resampling(Size original, Size scaled, const Box& wanted, Index factor);

  // Takes the original's region(box, block), unless that `is_exact`. Pixels of more than 8 bits give floats.
  Picture apply(const Images& pixels) const;

  Box box;
  Index block;
  bool is_exact;  // Whether the original has the very blocks that are wanted.

 private:
  struct Axis {
    Index count;       // Of resampled pixels.
    float first, end;  // Where they lie among those that are read.
  };

  Axis across_{}, down_{};
  Index samples_ = 1;  // The resampled pixels along each side of a wanted block.
};

class ScaledSource : public Source {
 public:
  ScaledSource(const Source& original, Size size) : Source(size, original.channels), original_(original) {}

  Picture region(const Box& box, Index factor) const override {
    const Resampling resampling(original_.size, size, box, factor);
    const Picture read = original_.region(resampling.box, resampling.block);
    return resampling.is_exact ? read : resampling.apply(read.images);
  }

 private:
  const Source& original_;
};

}  // namespace fixcore
