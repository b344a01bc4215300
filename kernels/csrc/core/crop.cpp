#include "crop.h"

#include "copy.h"

namespace fixcore {
namespace {

bool has_no_gaps(const Images& images) {
  const Index plane = images.height * images.row_stride;
  const Index planes = row_layout(images) == RowLayout::rgb_bytes ? 1 : images.channels;
  return images.row_stride == images.width * images.column_stride && (planes == 1 || images.channel_stride == plane) &&
         (images.count == 1 || images.image_stride == planes * plane);
}

Window locate(const Retina& retina, const Glimpses& glimpses, Index glimpse, Index scale) {
  const auto [x, y] = glimpses.centers[glimpse];
  const Index block = retina.pool << scale, side = retina.size * block;
  const Index image = glimpses.first + glimpse / glimpses.each;
  const bool edge = retina.edge && std::isfinite(x) && std::isfinite(y);
  return {image, corner(x, side), corner(y, side), block, retina.size, retina.size, edge};
}

// Fills what lay outside the image in (channels, size, size) floats.
void pad(const Images& images, const Window& window, float* out) {
  const Index size = window.columns;
  const Span xs(window.left, size, images.width, window.edge), ys(window.top, size, images.height, window.edge);
  for (Index channel = 0; channel < images.channels; ++channel, out += size * size) {
    for (Index y = ys.begin; y < ys.end && xs.end - xs.begin < size; ++y) {
      float* row = out + y * size;
      std::fill(row, row + xs.begin, window.edge ? row[xs.begin] : 0.0f);
      std::fill(row + xs.end, row + size, window.edge ? row[xs.end - 1] : 0.0f);
    }
    if (window.edge) {
      for (Index y = 0; y < ys.begin; ++y) std::copy_n(out + ys.begin * size, size, out + y * size);
      for (Index y = ys.end; y < size; ++y) std::copy_n(out + (ys.end - 1) * size, size, out + y * size);
    } else {
      std::fill(out, out + ys.begin * size, 0.0f);
      std::fill(out + ys.end * size, out + size * size, 0.0f);
    }
  }
}

}  // namespace

void crop(const Ops& ops, const Images& images, const Retina& retina, const Glimpses& glimpses) {
  const Index total = glimpses.count * glimpses.each, size = retina.size, area = size * size;
  const bool copies = retina.pool == 1 && row_layout(images) != RowLayout::other;
  const bool small = copies && retina.scales == 1 && size <= kWidest && !retina.edge && has_no_gaps(images);
  for (Index i = 0; i < total; ++i) {
    if (small && (i = ops.copy_small(images, size, glimpses, i)) == total) break;
    float* out = glimpses.out + i * retina.floats(images.channels);
    for (Index scale = 0; scale < retina.scales; ++scale, out += images.channels * area) {
      const Window window = locate(retina, glimpses, i, scale);
      if (copies && scale == 0) {
        ops.copy(images, window, locate(retina, glimpses, std::min(i + 1, total - 1), 0), out);
        pad(images, window, out);
      } else {
        ops.average(images, window, {out, size, 1, area});
      }
    }
  }
}

void pool_row(const Ops& ops, const Images& images, Index image, Index block, bool edge, Index row, const Canvas& out) {
  const Index columns = blocks_in(images.width, block);
  ops.average(images, {image, 0, row * block, block, columns, 1, false}, out);
  if (!edge) return;
  const auto gain = [&](Index index, Index extent) {
    return static_cast<float>(block) / static_cast<float>(std::min(block, extent - index * block));
  };
  const float down = gain(row, images.height);
  for (Index x = down > 1 ? 0 : columns - 1; x < columns; ++x) {
    const float factor = down * gain(x, images.width);
    for (Index c = 0; c < images.channels; ++c) out.data[x * out.column_step + c * out.channel_step] *= factor;
  }
}

}  // namespace fixcore
