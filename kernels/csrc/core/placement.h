// The size at which a model takes an image. docs/python.md has the rules.
#pragma once

#include "pixels.h"

namespace fixcore {

struct SizeRange {
  Size least, most;
};

struct Placement {
  Size scaled, padded;
};

// Unless it is `forced`, only a model for photos scales, and only an image that has a shape of its training.
Placement place(Size size, const SizeRange& trained, bool for_photos, bool forced);

}  // namespace fixcore
