#include "overview.h"

#include "buffer.h"
#include "thumbnail.h"
#include "vectorised.h"

namespace fixcore {
namespace {

// Rows go through the convolutions one at a time, and each keeps only those under its kernel. So the maps stay in
// the cache, and their memory grows with the image's width alone.
class Pipeline {
 public:
  // The rows of the last map go to `out`. With `sums`, it keeps what means() needs.
  Pipeline(const Ops& ops, const std::vector<Conv>& convs, Index columns, bool sums, float* out)
      : ops_(ops), out_(out) {
    for (const Conv& conv : convs) {
      const Index line = (columns + 2 * conv.padding) * conv.inputs;
      columns = conv.out_side(columns);
      const Index summed = sums && &conv != &convs.back() ? columns * conv.outputs : 0;
      stages_.push_back({conv, line, columns, conv.padding, 0, Buffer(conv.kernel * line), Buffer(summed)});
    }
  }

  // Where the next row of a stage's input goes.
  float* slot(std::size_t index = 0) {
    if (index == stages_.size()) return out_;
    Stage& stage = stages_[index];
    return stage.rows.data() + std::max<Index>(stage.held, 0) * stage.line + stage.conv.padding * stage.conv.inputs;
  }

  // Takes the row in the slot as far through the stages as it can go.
  void push(std::size_t index = 0) {
    for (; index < stages_.size(); ++index) {
      Stage& stage = stages_[index];
      const Conv& conv = stage.conv;
      if (++stage.held < conv.kernel) return;
      float *rows = stage.rows.data(), *out = slot(index + 1), *sums = stage.sums.data();
      const Then then = index + 1 < stages_.size() ? Then::relu : Then::store;
      ops_.convolve(conv, {rows, 0, stage.line}, {out}, {1, 1, stage.columns}, then);
      vectorised([&, count = stage.sums.size()] {
        for (Index i = 0; i < count; ++i) sums[i] += out[i];
      });
      stage.held -= conv.stride, ++stage.done;
      if (stage.held > 0) std::memmove(rows, rows + conv.stride * stage.line, stage.held * stage.line * sizeof(float));
    }
    out_ += stages_.back().columns * stages_.back().conv.outputs;
  }

  // Pads each map's lower edge.
  void finish() {
    for (std::size_t index = 0; index < stages_.size(); ++index) {
      const Conv& conv = stages_[index].conv;
      for (Index row = 0; row < conv.padding; ++row) {
        std::fill_n(slot(index), stages_[index].line - 2 * conv.padding * conv.inputs, 0.0f);
        push(index);
      }
    }
  }

  // Of each channel of each map but the last.
  std::vector<float> means() {
    std::vector<float> means;
    for (Stage& stage : stages_) {
      for (Index channel = 0; stage.sums.size() && channel < stage.conv.outputs; ++channel) {
        double sum = 0;
        for (Index i = channel; i < stage.sums.size(); i += stage.conv.outputs) sum += stage.sums.data()[i];
        means.push_back(static_cast<float>(sum / static_cast<double>(stage.done * stage.columns)));
      }
    }
    return means;
  }

 private:
  struct Stage {
    const Conv& conv;
    Index line;     // The floats in a row of its input, with the padding.
    Index columns;  // Of its output.
    Index held;     // The rows of its input that are in place. Below 0, there are rows that its stride passes over.
    Index done;     // The rows of its output.
    Buffer rows;    // (kernel, line)
    Buffer sums;    // (columns, outputs): its output, summed down the rows
  };

  const Ops& ops_;
  float* out_;
  std::vector<Stage> stages_;
};

}  // namespace

Overview::Overview(const Network& net, const Ops& ops, const Scene& scene)
    : pixel_(static_cast<float>(net.config.retina.pool)),
      reach_(static_cast<float>(net.config.retina.size) * pixel_ / 2), visit_cost_(net.visit_cost),
      origin_(static_cast<float>(net.config.overview_pool) / 2), extent_(scene.extent), cell_side_(2 * origin_),
      revisit_cost_(net.revisit_cost) {
  const Thumbnail& thumbnail = *scene.thumbnail;
  const Images& images = thumbnail.picture.images;
  const Index rows = rows_ = blocks_in(images.height, thumbnail.block);
  const Index columns = columns_ = blocks_in(images.width, thumbnail.block);
  for (const Conv& conv : net.overview) {
    rows_ = conv.out_side(rows_), columns_ = conv.out_side(columns_), cell_side_ *= static_cast<float>(conv.stride);
  }
  cells_.resize(rows_ * columns_ * 3);

  Pipeline pipeline(ops, net.overview, columns, static_cast<bool>(net.familiarity), cells_.data());
  Buffer pooled(images.channels * columns);
  for (Index row = 0; row < rows; ++row) {
    const Canvas means{pooled.data(), 0, 1, columns};
    thumbnail_row(ops, images, thumbnail.image, thumbnail.block, net.config.retina.edge, row, means);
    if (scene.meter) scene.meter->add_row(pooled.data(), columns);
    const Canvas slot{pipeline.slot(), 0, net.config.channels, 1};
    ops.standardise(net.colours, pooled.data(), images.channels, 1, columns, slot);
    pipeline.push();
  }
  pipeline.finish();
  features_ = pipeline.means();
}

float Overview::place(Index cell, float shift, float extent) const {
  return std::clamp(static_cast<float>(cell) * cell_side_ + origin_ + cell_side_ * shift, 0.0f, extent);
}

std::pair<Index, Index> Overview::cells_near(float center, Index count, float extent) const {
  Index begin = 0, end = count;
  while (begin < end && !(place(begin, 1, extent) - center > -reach_)) ++begin;
  while (begin < end && !(place(end - 1, -1, extent) - center < reach_)) --end;
  return {begin, end};
}

Point Overview::point_of(Index cell) const {
  const float* shift = &cells_[3 * cell];
  return {place(cell % columns_, std::tanh(shift[0]), extent_.x),
          place(cell / columns_, std::tanh(shift[1]), extent_.y)};
}

template <typename Function>
void Overview::for_each_near(Point center, const Function& function) const {
  const auto [top, bottom] = cells_near(center.y, rows_, extent_.y);
  const auto [left, right] = cells_near(center.x, columns_, extent_.x);
  for (Index row = top; row < bottom; ++row) {
    for (Index column = left; column < right; ++column) {
      const Index cell = row * columns_ + column;
      const float across = std::abs(place(column, std::tanh(cells_[3 * cell]), extent_.x) - center.x);
      if (!(across < reach_)) continue;
      const float down = std::abs(place(row, std::tanh(cells_[3 * cell + 1]), extent_.y) - center.y);
      if (down < reach_) function(cell, std::max(across, down));
    }
  }
}

Point Overview::first() const {
  Index best = 0;
  float top = cells_[2];
  for (Index i = 1; i < cells(); ++i) {
    if (__builtin_expect(cells_[3 * i + 2] > top, false)) top = cells_[3 * i + 2], best = i;
  }
  return point_of(best);
}

Point Overview::near(Point point) {
  revisit_cost_ = visit_cost_;
  Index best = -1;
  for_each_near(point, [&](Index cell, float) {
    if (best < 0 || cells_[3 * cell + 2] > cells_[3 * best + 2]) best = cell;
  });
  return best < 0 ? point : point_of(best);
}

Point Overview::next(Point center, Point, const float*) {
  for_each_near(center, [&](Index cell, float distance) {
    cells_[3 * cell + 2] -= distance < pixel_ ? visit_cost_ : revisit_cost_;
  });
  return first();
}

void Overview::write_places(float* out) const {
  for (Index cell = 0; cell < cells(); ++cell, out += 3) {
    const Point point = point_of(cell);
    out[0] = point.x, out[1] = point.y, out[2] = cells_[3 * cell + 2];
  }
}

}  // namespace fixcore
