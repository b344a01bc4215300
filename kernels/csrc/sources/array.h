// An image that is in memory, and is read in place.
#pragma once

#include "../core/source.h"

namespace fixcore {

class ArraySource : public Source {
 public:
  // One image of a batch.
  explicit ArraySource(const Images& images, Index image = 0)
      : Source(images.size(), images.channels), images_(images), image_(image) {}

  Picture region(const Box& box, Index factor) const override {
    Images part = images_;
    part.data = images_.plane(image_, 0) + box.top * part.row_stride + box.left * part.column_stride;
    part.count = 1;
    part.width = box.right - box.left;
    part.height = box.bottom - box.top;
    return factor == 1 ? Picture{part, nullptr} : block_means(part, factor);
  }

  void glimpse(const Ops& ops, const Retina& retina, Point center, float* out) const override {
    crop(ops, images_, retina, {image_, 1, 1, &center, out});
  }

  Thumbnail thumbnail(Index block, bool) const override { return {{images_, nullptr}, image_, block}; }

 private:
  Images images_;
  Index image_;
};

}  // namespace fixcore
