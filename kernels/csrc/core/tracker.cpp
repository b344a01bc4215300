#include "tracker.h"

namespace fixcore {
namespace {

constexpr float kMemory = 20;  // Frames. Each new one counts for one in so many.
// The frames in a row that overturn the answer. What arrives must be told sooner than what leaves, and
// single frames that miss it do not break its row.
constexpr Index kToArrive = 3, kToChange = 5;

constexpr Index kMostBlocks = 32;     // Along a scene's longer side.
constexpr float kCut = 0.2f;          // The mean change of the blocks, as a share of their mean contrast,
constexpr float kNoise = 1.0f / 255;  // beyond this.

void blend(std::vector<float>& mean, const float* probs, float share) {
  for (std::size_t i = 0; i < mean.size(); ++i) mean[i] += share * (probs[i] - mean[i]);
}

}  // namespace

Point Tracker::begin(const Source& frame) {
  next_scene_ = scene_of(frame);
  is_new_scene_ = mean_.empty() || is_cut(scene_, next_scene_);
  return is_new_scene_ ? kNowhere : followed_;
}

void Tracker::finish(const Path& path) {
  const float* probs = path.beliefs + (path.steps - 1) * labels.classes;
  const bool starts = is_new_scene_ || mean_.empty();
  const std::vector<float> before = mean_;
  scene_ = next_scene_;
  if (starts) {
    mean_.assign(probs, probs + labels.classes);
    dissenters_ = 0;
  } else {
    add(probs);
  }

  // A frame that misses what the others saw has no place to give for it, so the last one stands.
  const std::vector<Finding> own = findings_of(path, labels, probs);
  const bool is_missed = own.empty() && !starts && labels.agree(mean_.data(), before.data());
  if (!is_missed) findings_ = findings_of(path, labels, mean_.data());
  const std::vector<Finding>& latest = own.empty() ? findings_ : own;
  followed_ = latest.empty() ? kNowhere : latest.front().point;
}

void Tracker::add(const float* probs) {
  const bool is_empty = labels.subjects(mean_.data()).empty();
  blend(mean_, probs, 1 / kMemory);
  if (labels.agree(mean_.data(), probs)) {
    if (!is_empty || was_quiet_) dissenters_ = 0;
    was_quiet_ = true;
    return;
  }
  was_quiet_ = false;
  if (dissenters_++ == 0) dissent_.assign(probs, probs + labels.classes);
  blend(dissent_, probs, 1 / static_cast<float>(dissenters_));
  if (dissenters_ >= (is_empty ? kToArrive : kToChange)) {
    mean_ = dissent_;
    dissenters_ = 0;
  }
}

Tracker::Scene Tracker::scene_of(const Source& frame) {
  Index block = 1;  // A power of 2, at which a JPEG or a pyramid is read soonest.
  while (block * kMostBlocks < frame.size.longer_side()) block *= 2;
  const Picture means = block_means(frame.region(frame.whole(), block).images, 1);
  const Index count = means.images.size().area(), channels = frame.channels;
  std::vector<float> blocks(means.samples<float>(), means.samples<float>() + count * channels);
  for (Index channel = 0; channel < channels; ++channel) {  // So that a change of exposure is no cut.
    float sum = 0;
    for (Index i = 0; i < count; ++i) sum += blocks[i * channels + channel];
    for (Index i = 0; i < count; ++i) blocks[i * channels + channel] -= sum / static_cast<float>(count);
  }
  return {frame.size, channels, std::move(blocks)};
}

bool Tracker::is_cut(const Scene& before, const Scene& now) {
  if (!(before.size == now.size) || before.channels != now.channels) return true;
  float change = 0, contrast = 0;
  for (std::size_t i = 0; i < now.blocks.size(); ++i) {
    change += std::abs(now.blocks[i] - before.blocks[i]);
    contrast += (std::abs(now.blocks[i]) + std::abs(before.blocks[i])) / 2;
  }
  return change > kCut * contrast + kNoise * static_cast<float>(now.blocks.size());
}

}  // namespace fixcore
