// The rows of an image's thumbnail, which the overview and the camera's tests take. Every pixel of a photo passes here.
#pragma once

#include "crop.h"

namespace fixcore {

// Writes what pool_row() does, to the bit. With AVX-512 it is faster for photos of three bytes a pixel.
void thumbnail_row(const Ops& ops, const Images& images, Index image, Index block, bool edge, Index row,
                   const Canvas& out);

}  // namespace fixcore
