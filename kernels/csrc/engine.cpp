#include "engine.h"

#include <array>
#include <atomic>
#include <future>
#include <memory>

namespace fixcore {
namespace {

// Episodes advance in groups: enough to share each pass over the weights, few enough to stay in cache.
constexpr Index kGroup = 16;

using Action = Config::Action;
using Core = Config::Core;

// One thread's state. All memory is taken here, before the first step.
// Activations have a row for each episode that is still running, with no gaps.
class Runner {
 public:
  Runner(const Network& network, const Ops& ops, const Request& request, const Episodes& out, Index group)
      : net_(network), c_(network.config), ops_(ops), request_(request), out_(out),
        extent_{static_cast<float>(request.images.width), static_cast<float>(request.images.height)} {
    const Index pixels = c_.retina.scales * c_.retina.size * c_.retina.size;
    Index map = pixels * c_.channels, side = c_.retina.size;
    Index wide = std::max({3 * c_.width, net_.from_state.outputs(), c_.feedforward, c_.head_width, net_.join.inputs()});
    for (const Conv& conv : net_.convs) {
      side = conv.out_side(side);
      map = std::max(map, side * side * conv.linear.outputs());
      wide = std::max(wide, side * side * conv.linear.inputs());
    }
    const std::pair<float**, Index> buffers[] = {
        {&glimpse_, pixels * request.images.channels},
        {&map_, group * map},
        {&wide_, group * wide},
        {&x_, group * c_.width},
        {&h_, group * std::max(c_.width, net_.what.outputs())},
        {&head_, group * std::max<Index>(c_.classes, 3)},
        {&scores_, std::max(c_.heads * request.fixations, c_.classes)},
        {&states_, group * c_.state_size(request.fixations)},
    };
    // Each buffer starts a cache line, and has a spare one for the kernels that run on to the end of a vector.
    const auto room = [](Index count) { return round_up(count, kWidest) + kWidest; };
    Index total = kWidest;
    for (const auto& [buffer, count] : buffers) total += room(count);
    memory_.reset(new float[total]);
    float* next = memory_.get() + -reinterpret_cast<std::uintptr_t>(memory_.get()) / sizeof(float) % kWidest;
    for (const auto& [buffer, count] : buffers) *buffer = next, next += room(count);
    std::fill(scores_, states_, 0.0f);
    if (c_.action == Action::overview) places_.resize(group);
  }

  // Plays the episodes of images [first, first + count).
  void play(Index first, Index count) {
    constexpr float nan = std::numeric_limits<float>::quiet_NaN();
    std::fill_n(out_.fixations + first * request_.fixations, count * request_.fixations, Point{nan, nan});
    std::fill_n(out_.beliefs + first * request_.fixations * c_.classes, count * request_.fixations * c_.classes, nan);
    for (rows_ = 0; rows_ < count; ++rows_) {
      Places* places = places_.empty() ? nullptr : &places_[rows_];
      float* state = states_ + rows_ * c_.state_size(request_.fixations);
      running_[rows_] = {first + rows_, request_.starts[first + rows_], state, places};
      begin(running_[rows_]);
    }
    for (Index step = 0; rows_ > 0; ++step) {
      think(step);
      believe_and_stop(step);
      move();
    }
  }

  Point advance(Stream& stream, float* belief) {
    Episode& episode = running_[0] = {0, stream.center, stream.state.data(), &stream.places};
    rows_ = 1;
    if (stream.step == 0) begin(episode);
    const Point center = episode.center;
    think(stream.step++);
    ops_.softmax(head_, c_.classes, scores_);
    std::copy_n(scores_, c_.classes, belief);
    move();
    stream.center = episode.center;
    return center;
  }

 private:
  struct Episode {
    Index image;  // Its place in the request.
    Point center;
    float* state;  // (layers, fixations, 2, width) keys and values, or (2, width) outputs and cells
    Places* places;
  };

  void begin(Episode& episode) {
    Point own{extent_.x * net_.start.x, extent_.y * net_.start.y}, &at = episode.center;
    if (c_.action == Action::overview) {
      *episode.places = Places(net_, ops_, request_.images, episode.image);
      own = episode.places->best();
    }
    at = {std::isnan(at.x) ? own.x : at.x, std::isnan(at.y) ? own.y : at.y};
    if (c_.core != Core::transformer) std::fill_n(episode.state, 2 * c_.width, 0.0f);
  }

  // The images to logits in head_, and hidden states in h_.
  void think(Index step) {
    look();
    c_.encoder == Config::Encoder::ram ? encode_like_ram() : encode();
    c_.core == Core::transformer ? decode(step) : recur();
    apply(net_.class_head, head_, Then::store);
  }

  // The images to map_: (rows, size, size, scales, channels), in the model's colours and standardised.
  void look() {
    const Index area = c_.retina.size * c_.retina.size, planes = c_.retina.scales * c_.channels;
    const Index channels = request_.images.channels;
    for (Index row = 0; row < rows_; ++row) {
      ops_.crop(request_.images, running_[row].image, 1, &running_[row].center, 1, c_.retina, glimpse_);
      for (Index plane = 0; plane < planes; ++plane) {
        const float* scale = glimpse_ + plane / c_.channels * channels * area;
        net_.recolour(scale, area, channels, 1, area, plane % c_.channels, map_ + row * area * planes + plane, planes);
      }
    }
  }

  // map_ to x_: (rows, width) tokens.
  void encode() {
    Index side = c_.retina.size;
    for (const Conv& conv : net_.convs) {
      const Index out_side = conv.out_side(side), line = side * conv.planes;
      float* windows = wide_;
      for (Index row = 0; row < rows_; ++row) {
        for (Index y = 0; y < out_side; ++y) {
          windows = conv.unfold(map_ + (row * side + y * conv.stride) * line, line, out_side, windows);
        }
      }
      side = out_side;
      ops_.linear(conv.linear, wide_, rows_ * side * side, map_, Then::relu);
    }
    ops_.linear(net_.project, map_, rows_, x_, Then::store);
    ops_.layer_norm(net_.encoder_norm, x_, rows_, x_);
    for (Index row = 0; row < rows_; ++row) {
      Point at = running_[row].center;
      if (c_.relative_positions) at = {at.x / extent_.x, at.y / extent_.y};
      ops_.add_waves(at.x, net_.frequencies, x_ + row * c_.width);
      ops_.add_waves(at.y, net_.frequencies, x_ + row * c_.width + c_.width / 2);
    }
  }

  // The same, by RAM's glimpse network.
  void encode_like_ram() {
    const Index hidden = c_.glimpse_width;
    ops_.linear(net_.what, map_, rows_, h_, Then::relu);
    for (Index row = 0; row < rows_; ++row) {
      const Point at = running_[row].center;
      const float location[] = {2 * at.x / extent_.x - 1, 2 * at.y / extent_.y - 1};
      std::copy_n(h_ + row * hidden, hidden, wide_ + 2 * row * hidden);
      ops_.linear(net_.where, location, 1, wide_ + (2 * row + 1) * hidden, Then::relu);
    }
    ops_.linear(net_.join, wide_, rows_, x_, Then::relu);
  }

  // x_ to h_: (rows, width) hidden states.
  void decode(Index step) {
    const Index width = c_.width;
    for (Index row = 0; row < rows_; ++row) {
      for (Index i = 0; i < width; ++i) x_[row * width + i] += net_.step_codes[step * width + i];
    }
    for (Index layer = 0; layer < c_.layers; ++layer) {
      const Block& block = net_.blocks[layer];
      ops_.layer_norm(block.attention_norm, x_, rows_, h_);
      ops_.linear(block.qkv, h_, rows_, wide_, Then::store);
      for (Index row = 0; row < rows_; ++row) {
        const float* qkv = wide_ + row * 3 * width;
        float* cache = running_[row].state + layer * request_.fixations * 2 * width;
        std::copy_n(qkv + width, 2 * width, cache + step * 2 * width);
        ops_.attend(qkv, cache, step + 1, width, c_.heads, scores_, h_ + row * width);
      }
      ops_.linear(block.attention_out, h_, rows_, x_, Then::add);
      ops_.layer_norm(block.feedforward_norm, x_, rows_, h_);
      apply(block.feedforward, x_, Then::add);
    }
    ops_.layer_norm(net_.decoder_norm, x_, rows_, h_);
  }

  // The same, for a recurrent core.
  void recur() {
    const Index width = c_.width;
    for (Index row = 0; row < rows_; ++row) std::copy_n(running_[row].state, width, h_ + row * width);
    ops_.linear(net_.from_token, x_, rows_, wide_, Then::store);
    ops_.linear(net_.from_state, h_, rows_, wide_, Then::add);
    for (Index row = 0; row < rows_; ++row) {
      float* state = running_[row].state;
      if (c_.core == Core::lstm) {
        ops_.lstm(wide_ + row * 4 * width, width, state);
      } else {
        for (Index i = 0; i < width; ++i) state[i] = std::max(wide_[row * width + i], 0.0f);
      }
      std::copy_n(state, width, h_ + row * width);
    }
  }

  // Records this step. Episodes that end here leave, and the others close ranks.
  void believe_and_stop(Index step) {
    const bool own_stop = std::isnan(request_.threshold), last = step + 1 == request_.fixations;
    const float threshold = own_stop ? net_.thresholds[step] : request_.threshold;
    std::array<float, kGroup> stop_odds{};
    if (c_.stop_head && own_stop && !last) apply(net_.stop_head, stop_odds.data(), Then::store);
    Index kept = 0;
    for (Index row = 0; row < rows_; ++row) {
      const Episode episode = running_[row];
      const Index record = episode.image * request_.fixations + step;
      float* belief = scores_;
      const bool confident = ops_.softmax(head_ + row * c_.classes, c_.classes, belief) >= threshold;
      out_.fixations[record] = episode.center;
      std::copy_n(belief, c_.classes, out_.beliefs + record * c_.classes);
      if (confident || last || stop_odds[row] > 0) {
        std::copy_n(belief, c_.classes, out_.probs + episode.image * c_.classes);
        out_.steps[episode.image] = step + 1;
        out_.stop_reasons[episode.image] = confident ? StopReason::confident
                                           : last    ? StopReason::budget
                                                     : StopReason::policy;
      } else {
        if (kept != row) std::copy_n(h_ + row * c_.width, c_.width, h_ + kept * c_.width);
        running_[kept++] = episode;
      }
    }
    rows_ = kept;
  }

  void move() {
    if (c_.action != Action::overview) apply(net_.move_head, head_, Then::store);
    for (Index row = 0; row < rows_; ++row) {
      Point& at = running_[row].center;
      if (c_.action == Action::overview) {
        running_[row].places->visit(at, static_cast<float>(c_.retina.size) / 2, net_.visit_cost);
        at = running_[row].places->best();
      } else if (c_.action == Action::xy_linear) {
        at = {(head_[2 * row] + 1) * (extent_.x / 2), (head_[2 * row + 1] + 1) * (extent_.y / 2)};
      } else {  // A direction vector and a distance.
        const Point unit = c_.relative_moves ? extent_ : Point{1, 1};
        const float dx = head_[3 * row], dy = head_[3 * row + 1];
        const float distance = net_.max_move / (1 + std::exp(-head_[3 * row + 2]));
        const float reach = distance / (std::sqrt(dx * dx + dy * dy) + 1e-3f);
        at = {at.x + dx * reach * unit.x, at.y + dy * reach * unit.y};
      }
      if (c_.clamp) at = {std::clamp(at.x, 0.0f, extent_.x), std::clamp(at.y, 0.0f, extent_.y)};
    }
  }

  // h_ to y.
  void apply(const Mlp& mlp, float* y, Then then) {
    ops_.linear(mlp.hidden, h_, rows_, wide_, Then::relu);
    ops_.linear(mlp.out, mlp.hidden.outputs() ? wide_ : h_, rows_, y, then);
  }

  const Network& net_;
  const Config& c_;
  const Ops& ops_;
  const Request& request_;
  const Episodes& out_;
  const Point extent_;

  std::array<Episode, kGroup> running_;
  Index rows_ = 0;

  std::unique_ptr<float[]> memory_;
  float* glimpse_;  // (scales, image channels, size, size)
  float* map_;      // (rows, side, side, planes): the encoder's feature maps
  float* wide_;     // (rows, ...): convolution windows, queries with keys and values, or an MLP's hidden layer
  float* x_;        // (rows, width): the residual stream
  float* h_;        // (rows, width): the input of the next layer
  float* head_;     // (rows, classes) or (rows, 3)
  float* scores_;   // (heads, fixations) or (classes)
  float* states_;   // (group, state size)
  std::vector<Places> places_;
};

}  // namespace

void run(const Network& network, const Ops& ops, const Request& request, const Episodes& out, Index threads) {
  const Index count = request.images.count;
  // Overviews are most of the work, and share none of it.
  const Index group = std::min<Index>(count, network.config.action == Action::overview ? 4 : kGroup);
  std::atomic<Index> next{0};
  const auto work = [&] {
    Runner runner(network, ops, request, out, group);
    for (Index first; (first = next.fetch_add(group)) < count;) runner.play(first, std::min(group, count - first));
  };
  std::vector<std::future<void>> helpers;
  for (Index i = 1; i < threads && i * group < count; ++i) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (auto& helper : helpers) helper.get();
}

Point advance(const Network& network, const Ops& ops, const Images& image, Stream& stream, float* belief) {
  const Request request{image, nullptr, network.config.cache_length, 0};
  return Runner(network, ops, request, Episodes{}, 1).advance(stream, belief);
}

}  // namespace fixcore
