#include "overview.h"

#include <memory>

namespace fixcore {
namespace {

// A (rows, columns, planes) map with a margin of zeros around it.
struct Map {
  Index rows, columns, planes, margin, line;
  std::unique_ptr<float[]> floats;

  Map(Index rows, Index columns, Index planes, Index margin)
      : rows(rows), columns(columns), planes(planes), margin(margin), line((columns + 2 * margin) * planes),
        floats(new float[(rows + 2 * margin) * line + kWidest]) {
    std::fill(floats.get(), row(0), 0.0f);
    for (Index y = 0; y + 1 < rows; ++y) std::fill(row(y) + columns * planes, row(y + 1), 0.0f);
    std::fill(row(rows - 1) + columns * planes, floats.get() + (rows + 2 * margin) * line + kWidest, 0.0f);
  }
  float* row(Index y) const { return floats.get() + (y + margin) * line + margin * planes; }
};

Map pooled(const Network& net, const Ops& ops, const Images& images, Index image) {
  const Index block = net.config.overview_pool, channels = net.config.channels;
  Map map(blocks_in(images.height, block), blocks_in(images.width, block), channels, net.overview[0].kernel / 2);
  std::vector<float> means(map.columns * images.channels);
  for (Index y = 0; y < map.rows; ++y) {
    Images band = images;
    band.data += y * block * images.row_stride;
    band.height = std::min(block, images.height - y * block);
    ops.pool(band, image, block, means.data());
    for (Index c = 0; c < channels; ++c) {
      net.recolour(means.data(), map.columns, images.channels, images.channels, 1, c, map.row(y) + c, channels);
    }
  }
  return map;
}

// A row at a time, so that its windows stay in cache.
Map convolve(const Ops& ops, const Conv& conv, const Map& in, Index margin, Then then) {
  Map out(blocks_in(in.rows, conv.stride), blocks_in(in.columns, conv.stride), conv.linear.outputs(), margin);
  std::vector<float> windows(out.columns * conv.linear.inputs() + kWidest);
  for (Index y = 0; y < out.rows; ++y) {
    conv.unfold(in.floats.get() + y * conv.stride * in.line, in.line, out.columns, windows.data());
    ops.linear(conv.linear, windows.data(), out.columns, out.row(y), then);
  }
  return out;
}

}  // namespace

Places::Places(const Network& net, const Ops& ops, const Images& images, Index image)
    : cell_side_(static_cast<float>(net.config.overview_pool)), origin_(cell_side_ / 2),
      extent_{static_cast<float>(images.width), static_cast<float>(images.height)} {
  Map map = pooled(net, ops, images, image);
  for (std::size_t i = 0; i < net.overview.size(); ++i) {
    const bool last = i + 1 == net.overview.size();
    const Index margin = last ? 0 : net.overview[i + 1].kernel / 2;
    map = convolve(ops, net.overview[i], map, margin, last ? Then::store : Then::relu);
    cell_side_ *= static_cast<float>(net.overview[i].stride);
  }
  rows_ = map.rows, columns_ = map.columns;
  cells_.assign(map.row(0), map.row(rows_));
}

Point Places::point(Index row, Index column) const {
  const float* shift = &cells_[3 * (row * columns_ + column)];
  const auto along = [&](Index cell, float shift, float extent) {
    return std::clamp(static_cast<float>(cell) * cell_side_ + origin_ + cell_side_ * std::tanh(shift), 0.0f, extent);
  };
  return {along(column, shift[0], extent_.x), along(row, shift[1], extent_.y)};
}

Point Places::best() const {
  Index best = 0;
  float top = cells_[2];
  for (Index i = 1; i < rows_ * columns_; ++i) {
    if (cells_[3 * i + 2] > top) top = cells_[3 * i + 2], best = i;
  }
  return point(best / columns_, best % columns_);
}

void Places::visit(Point center, float reach, float cost) {
  // A point is within a cell's side of its anchor, and the last anchor may lie beyond the image: hence 2 to spare.
  const auto cell = [&](float position, float spare, Index count) {
    const float index = position / cell_side_ + spare;
    return index > 0 ? static_cast<Index>(std::min(index, static_cast<float>(count))) : 0;  // NaN gives 0.
  };
  const Index bottom = std::min(rows_, cell(center.y + reach, 3, rows_));
  const Index right = std::min(columns_, cell(center.x + reach, 3, columns_));
  for (Index row = cell(center.y - reach, -2, rows_); row < bottom; ++row) {
    for (Index column = cell(center.x - reach, -2, columns_); column < right; ++column) {
      const auto [x, y] = point(row, column);
      const bool near = std::abs(x - center.x) < reach && std::abs(y - center.y) < reach;
      if (near) cells_[3 * (row * columns_ + column) + 2] -= cost;
    }
  }
}

}  // namespace fixcore
