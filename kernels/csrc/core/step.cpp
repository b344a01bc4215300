#include "step.h"

namespace fixcore {

using Core = Config::Core;

Group::Group(const Network& network, const Ops& ops, const StopRule& rule, Index capacity, Index steps)
    : net_(network), c_(network.config), ops_(ops), rule_(rule), steps_(steps),
      maps_each_(c_.per_scale ? c_.retina.scales : 1), maps_{nullptr, capacity * maps_each_} {
  const std::pair<float**, Index> buffers[] = {
      {&maps_.data, net_.encoder.floats(maps_.images)},
      {&tokens_, capacity * c_.width},
      {&wide_, capacity * std::max(net_.widest, net_.join.inputs)},
      {&x_, capacity * c_.width},
      {&h_, capacity * c_.width},
      {&head_, capacity * std::max<Index>(c_.classes, 3)},
      {&detections_, capacity * c_.detection_size()},
      {&scores_, std::max(c_.heads * steps, c_.classes)},
      {&states_, capacity * net_.state_size(steps)},
  };
  Index total = kWidest;  // One allocation.
  for (const auto& [buffer, count] : buffers) total += room_for(count);
  memory_.reset(new float[total]);
  float* next = next_cache_line(memory_.get());
  for (const auto& [buffer, count] : buffers) *buffer = next, next += room_for(count);
  std::fill(scores_, states_, 0.0f);
  net_.encoder.clear_padding(maps_);
}

void Group::add(Index image, const Scene& scene, Point start, bool follows) {
  if (size_ == 0) step_ = ahead_from_ = ahead_until_ = 0;
  auto policy = make_policy(net_, ops_, scene);
  const Point center = follows ? policy->near(start) : filled(start, policy->first());
  float* state = states_ + size_ * net_.state_size(steps_);
  if (c_.core != Core::transformer) std::fill_n(state, 2 * c_.width, 0.0f);
  episodes_[size_++] = {image, center, scene.extent, true, state, std::move(policy)};
}

const Point* Group::look_ahead(Index count) {
  ahead_from_ = step_, ahead_until_ = step_ + count;
  ahead_[0] = episodes_[0].center;
  for (Index i = 1; i < count; ++i) ahead_[i] = after(episodes_[0], ahead_[i - 1], nullptr);
  return ahead_.data();
}

void Group::see(Index row, const float* glimpse, Index channels) {
  const Index size = c_.retina.size;
  const Map map = net_.encoder.input(maps_);
  const Index scale_step = c_.per_scale ? map.floats() : c_.channels;  // Or else its planes are (scales, channels).
  for (Index scale = 0; scale < c_.retina.scales; ++scale, glimpse += channels * size * size) {
    const Canvas out{map.at(row * maps_each_, 0, 0) + scale * scale_step, map.line(), map.planes, 1};
    ops_.standardise(net_.colours, glimpse, channels, size, size, out);
  }
}

// The glimpses to logits in head_, and hidden states in h_.
void Group::think() {
  encode();
  if (c_.detection_head) ops_.linear(net_.detection_head, x_, size_, detections_, Then::store);
  if (step_ == 0 && net_.familiarity) judge_familiarity();
  c_.core == Core::transformer ? decode() : recur();
  apply(net_.class_head, head_, Then::store);
  if (net_.stop_head.out && rule_.asks_head(step_)) apply(net_.stop_head, stop_odds_.data(), Then::store);
}

StopReason Group::believe(Index row, float* belief) {
  const auto beliefs = c_.multilabel ? ops_.sigmoids : ops_.softmax;
  const float confidence = beliefs(head_ + row * c_.classes, c_.classes, scores_);
  std::copy_n(scores_, c_.classes, belief);
  return rule_.reason(step_, confidence, stop_odds_[row]);
}

void Group::detect(Index row, float* detection) const {
  std::copy_n(detections_ + row * c_.detection_size(), c_.detection_size(), detection);
}

void Group::move(const std::array<bool, kLargest>& ended) {
  Index kept = 0;
  for (Index row = 0; row < size_; ++row) {
    if (ended[row]) continue;
    if (kept != row) {
      std::copy_n(h_ + row * c_.width, c_.width, h_ + kept * c_.width);
      episodes_[kept] = std::move(episodes_[row]);
    }
    ++kept;
  }
  size_ = kept, ++step_;

  if (net_.move_head.out) apply(net_.move_head, head_, Then::store);
  for (Index row = 0; row < size_; ++row) {
    Episode& episode = episodes_[row];
    const float* move = head_ + row * net_.move_head.out.outputs;
    episode.center = has_seen() ? ahead_[step_ - ahead_from_] : after(episode, episode.center, move);
  }
}

Point Group::after(Episode& episode, Point center, const float* move) const {
  const auto [width, height] = episode.extent;
  const auto [x, y] = episode.policy->next(center, episode.extent, move);
  return c_.clamp ? Point{std::clamp(x, 0.0f, width), std::clamp(y, 0.0f, height)} : Point{x, y};
}

// The glimpses through the encoder's graph and the layer after it, to rows of `out` that are `step` apart.
void Group::embed(Index count, float* out, Index step, Then then) {
  const Map last = net_.encoder.run(ops_, maps_, count * maps_each_);
  ops_.convolve(net_.project, {last.data, maps_each_ * last.floats(), last.line()}, {out, step}, {count, 1, 1}, then);
}

// The glimpses to x_: (rows, width) tokens.
void Group::encode() {
  if (c_.encoder == Config::Encoder::ram) {  // What and where, side by side.
    const Index hidden = net_.where.outputs;
    for (Index row = 0; row < size_; ++row) {
      const Point at = episodes_[row].center, extent = episodes_[row].extent;
      head_[2 * row] = 2 * at.x / extent.x - 1, head_[2 * row + 1] = 2 * at.y / extent.y - 1;
    }
    embed(size_, wide_, 2 * hidden, Then::relu);
    ops_.convolve(net_.where, {head_, 2}, {wide_ + hidden, 2 * hidden}, {size_, 1, 1}, Then::relu);
    return ops_.linear(net_.join, wide_, size_, x_, Then::relu);
  }
  const bool is_ahead = step_ < ahead_until_;
  if (!has_seen()) embed(is_ahead ? ahead_until_ - step_ : size_, tokens_, c_.width, Then::store);
  ops_.layer_norm(net_.encoder_norm, tokens_ + (is_ahead ? step_ - ahead_from_ : 0) * c_.width, size_, x_);
  for (Index row = 0; row < size_ && c_.frequencies; ++row) {
    const Point at = episodes_[row].center, unit = c_.relative_positions ? episodes_[row].extent : Point{1, 1};
    ops_.add_waves(at.x / unit.x, net_.frequencies, x_ + row * c_.width);
    ops_.add_waves(at.y / unit.y, net_.frequencies, x_ + row * c_.width + c_.width / 2);
  }
}

// x_ to h_: (rows, width) hidden states.
void Group::decode() {
  const Index width = c_.width;
  const float* code = net_.step_codes.data() + step_ * width;
  for (float* x = x_; x < x_ + size_ * width; x += width) {
    for (Index i = 0; i < width; ++i) x[i] += code[i];
  }
  Index layer = 0;
  for (const Block& block : net_.blocks) {
    ops_.layer_norm(block.attention_norm, x_, size_, h_);
    ops_.linear(block.qkv, h_, size_, wide_, Then::store);
    for (Index row = 0; row < size_; ++row) {
      const float* qkv = wide_ + row * 3 * width;
      float* cache = episodes_[row].state + layer * steps_ * 2 * width;
      std::copy_n(qkv + width, 2 * width, cache + step_ * 2 * width);
      ops_.attend(qkv, cache, step_ + 1, width, c_.heads, scores_, h_ + row * width);
    }
    ops_.linear(block.attention_out, h_, size_, x_, Then::add);
    ops_.layer_norm(block.feedforward_norm, x_, size_, h_);
    apply(block.feedforward, x_, Then::add);
    ++layer;
  }
  ops_.layer_norm(net_.decoder_norm, x_, size_, h_);
}

// The same, for a recurrent core.
void Group::recur() {
  const Index width = c_.width;
  for (Index row = 0; row < size_; ++row) std::copy_n(episodes_[row].state, width, h_ + row * width);
  ops_.linear(net_.from_token, x_, size_, wide_, Then::store);
  ops_.linear(net_.from_state, h_, size_, wide_, Then::add);
  for (Index row = 0; row < size_; ++row) {
    float* state = episodes_[row].state;
    if (c_.core == Core::lstm) {
      ops_.lstm(wide_ + row * 4 * width, width, state);
    } else {
      for (Index i = 0; i < width; ++i) state[i] = std::max(wide_[row * width + i], 0.0f);
    }
    std::copy_n(state, width, h_ + row * width);
  }
}

// By the policy's features or, if it has none, the first token.
void Group::judge_familiarity() {
  for (Index row = 0; row < size_; ++row) {
    const float* features = episodes_[row].policy->features();
    ops_.linear(net_.familiarity, features ? features : x_ + row * c_.width, 1, wide_, Then::store);
    float novelty = 0;
    for (Index i = 0; i < net_.familiarity.outputs; ++i) novelty += wide_[i] * wide_[i];
    episodes_[row].familiar = novelty <= 1;
  }
}

// h_ to y.
void Group::apply(const Mlp& mlp, float* y, Then then) {
  if (mlp.hidden) ops_.linear(mlp.hidden, h_, size_, wide_, Then::relu);
  ops_.linear(mlp.out, mlp.hidden ? wide_ : h_, size_, y, then);
}

}  // namespace fixcore
