#include "engine.h"

#include <array>
#include <atomic>
#include <future>
#include <memory>

namespace fixcore {
namespace {

// Episodes advance in groups: enough to share each pass over the weights, few enough to stay in cache.
constexpr Index kGroup = 16;

// Short runs are not worth a call to memcpy. This goes on to the end of a vector.
void copy_at_least(const float* from, Index count, float* to) {
  for (Index i = 0; i < count; i += 8) std::memcpy(to + i, from + i, 8 * sizeof(float));
}

// One thread's state. All memory is taken here, before the first step.
// Activations have a row for each episode that is still running, with no gaps.
class Runner {
 public:
  Runner(const Network& network, const Ops& ops, const Request& request, const Episodes& out, Index group)
      : net_(network), c_(network.config), ops_(ops), request_(request), out_(out),
        extent_{static_cast<float>(request.images.width), static_cast<float>(request.images.height)} {
    const Index pixels = c_.retina.scales * c_.retina.size * c_.retina.size;
    Index map = pixels * c_.channels, wide = std::max({3 * c_.width, c_.feedforward, c_.head_width});
    for (const Conv& conv : net_.convs) {
      const Index windows = conv.out_side() * conv.out_side();
      map = std::max(map, windows * conv.linear.outputs());
      wide = std::max(wide, windows * conv.linear.inputs());
    }
    const std::pair<float**, Index> buffers[] = {
        {&glimpse_, pixels * request.images.channels},
        {&map_, group * map},
        {&wide_, group * wide},
        {&x_, group * c_.width},
        {&h_, group * c_.width},
        {&head_, group * std::max<Index>(c_.classes, 3)},
        {&scores_, std::max(c_.heads * request.fixations, c_.classes)},
        {&cache_, group * c_.layers * request.fixations * 2 * c_.width},
    };
    // Each buffer starts a cache line, and has a spare one for the kernels that run on to the end of a vector.
    const auto room = [](Index count) { return round_up(count, kWidest) + kWidest; };
    Index total = kWidest;
    for (const auto& [buffer, count] : buffers) total += room(count);
    memory_.reset(new float[total]);
    float* next = memory_.get() + -reinterpret_cast<std::uintptr_t>(memory_.get()) / sizeof(float) % kWidest;
    for (const auto& [buffer, count] : buffers) *buffer = next, next += room(count);
    std::fill(scores_, cache_, 0.0f);
  }

  // Plays the episodes of images [first, first + count).
  void play(Index first, Index count) {
    constexpr float nan = std::numeric_limits<float>::quiet_NaN();
    std::fill_n(out_.fixations + first * request_.fixations, count * request_.fixations, Point{nan, nan});
    std::fill_n(out_.beliefs + first * request_.fixations * c_.classes, count * request_.fixations * c_.classes, nan);
    for (rows_ = 0; rows_ < count; ++rows_) {
      const auto [x, y] = request_.starts[first + rows_];
      const Point center{std::isnan(x) ? extent_.x * c_.start.x : x, std::isnan(y) ? extent_.y * c_.start.y : y};
      running_[rows_] = {first + rows_, rows_, center};
    }
    for (Index step = 0; rows_ > 0; ++step) {
      look();
      encode(step);
      decode(step);
      believe_and_stop(step);
      move();
    }
  }

 private:
  struct Episode {
    Index image, slot;  // Its place in the request, and in the cache.
    Point center;
  };

  // The images to map_: (rows, size, size, scales, channels), in the model's colours and standardised.
  void look() {
    const Index area = c_.retina.size * c_.retina.size, planes = c_.retina.scales * c_.channels;
    const bool grey = request_.images.channels == 1;
    const float* colours = (grey ? net_.from_grey : net_.from_rgb).data();
    for (Index row = 0; row < rows_; ++row) {
      ops_.crop(request_.images, running_[row].image, 1, &running_[row].center, 1, c_.retina, glimpse_);
      for (Index plane = 0; plane < planes; ++plane) {
        const Index scale = plane / c_.channels, channel = plane % c_.channels;
        const float *in = glimpse_ + scale * request_.images.channels * area, *mix = colours + channel;
        const float mean = net_.mean[channel], gain = 1 / net_.deviation[channel];
        float* out = map_ + row * area * planes + plane;
        if (grey) {
          const float share = mix[0];
          for (Index i = 0; i < area; ++i) out[i * planes] = (in[i] * share - mean) * gain;
        } else {
          const float red = mix[0], green = mix[c_.channels], blue = mix[2 * c_.channels];
          for (Index i = 0; i < area; ++i) {
            out[i * planes] = (in[i] * red + in[area + i] * green + in[2 * area + i] * blue - mean) * gain;
          }
        }
      }
    }
  }

  // map_ to x_: (rows, width) tokens.
  void encode(Index step) {
    for (const Conv& conv : net_.convs) {
      const Index side = conv.out_side(), line = conv.side * conv.planes, run = conv.kernel * conv.planes;
      float* windows = wide_;
      for (Index row = 0; row < rows_; ++row) {
        for (Index y = 0; y < side; ++y) {
          for (Index x = 0; x < side; ++x) {
            const float* corner = map_ + (row * conv.side + y * conv.stride) * line + x * conv.stride * conv.planes;
            for (Index k = 0; k < conv.kernel; ++k, windows += run) copy_at_least(corner + k * line, run, windows);
          }
        }
      }
      ops_.linear(conv.linear, wide_, rows_ * side * side, map_, Then::relu);
    }
    ops_.linear(net_.project, map_, rows_, x_, Then::store);
    ops_.layer_norm(net_.encoder_norm, x_, rows_, x_);

    const float* step_code = net_.step_codes.data() + step * c_.width;
    for (Index row = 0; row < rows_; ++row) {
      Point at = running_[row].center;
      if (c_.relative_positions) at = {at.x / extent_.x, at.y / extent_.y};
      float* token = x_ + row * c_.width;
      ops_.add_waves(at.x, net_.frequencies, token);
      ops_.add_waves(at.y, net_.frequencies, token + c_.width / 2);
      for (Index i = 0; i < c_.width; ++i) token[i] += step_code[i];
    }
  }

  // x_ to h_: (rows, width) hidden states.
  void decode(Index step) {
    const Index width = c_.width;
    for (Index layer = 0; layer < c_.layers; ++layer) {
      const Block& block = net_.blocks[layer];
      ops_.layer_norm(block.attention_norm, x_, rows_, h_);
      ops_.linear(block.qkv, h_, rows_, wide_, Then::store);
      for (Index row = 0; row < rows_; ++row) {
        const float* qkv = wide_ + row * 3 * width;
        float* cache = cache_ + (running_[row].slot * c_.layers + layer) * request_.fixations * 2 * width;
        std::copy_n(qkv + width, 2 * width, cache + step * 2 * width);
        ops_.attend(qkv, cache, step + 1, width, c_.heads, scores_, h_ + row * width);
      }
      ops_.linear(block.attention_out, h_, rows_, x_, Then::add);
      ops_.layer_norm(block.feedforward_norm, x_, rows_, h_);
      apply(block.feedforward, x_, Then::add);
    }
    ops_.layer_norm(net_.decoder_norm, x_, rows_, h_);
  }

  // Records this step. Episodes that end here leave, and the others close ranks.
  void believe_and_stop(Index step) {
    apply(net_.class_head, head_, Then::store);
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

  // The polar move: a direction vector and a distance.
  void move() {
    apply(net_.move_head, head_, Then::store);
    const Point unit = c_.relative_moves ? extent_ : Point{1, 1};
    for (Index row = 0; row < rows_; ++row) {
      const float dx = head_[3 * row], dy = head_[3 * row + 1];
      const float distance = c_.max_move / (1 + std::exp(-head_[3 * row + 2]));
      const float reach = distance / (std::sqrt(dx * dx + dy * dy) + 1e-3f);
      Point& at = running_[row].center;
      at = {at.x + dx * reach * unit.x, at.y + dy * reach * unit.y};
      if (c_.clamp) at = {std::clamp(at.x, 0.0f, extent_.x), std::clamp(at.y, 0.0f, extent_.y)};
    }
  }

  // h_ to y.
  void apply(const Mlp& mlp, float* y, Then then) {
    ops_.linear(mlp.hidden, h_, rows_, wide_, Then::relu);
    ops_.linear(mlp.out, wide_, rows_, y, then);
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
  float* cache_;    // (group, layers, fixations, 2, width): keys and values
};

}  // namespace

void run(const Network& network, const Ops& ops, const Request& request, const Episodes& out, Index threads) {
  const Index count = request.images.count, group = std::min(count, kGroup);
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

}  // namespace fixcore
