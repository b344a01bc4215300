#include "engine.h"

#include <atomic>
#include <future>
#include <optional>

namespace fixcore {
namespace {

constexpr Index kHeavy = 1 << 19;  // The bytes of an encoder whose weights do not stay in the cache between glimpses.
constexpr Index kSharing = 6;      // The glimpses that share one pass over such weights.

bool is_heavy(const Network& network) {
  return network.encoder.weight_bytes() > kHeavy && network.encoder.floats(kSharing) < 1 << 24;
}

// How many fixations an episode is sure to make from this step on.
Index certain_steps(const StopRule& rule, Index step) {
  Index count = 1;
  while (!rule.is_last(step) && !rule.may_stop(step)) ++step, ++count;
  return count;
}

// Enough episodes to share each pass over the weights, and few enough for their maps to stay in the cache.
Index group_size(const Network& network) {
  const Index floats = network.encoder.map_floats() * (network.config.per_scale ? network.config.retina.scales : 1);
  const Index fit = (1 << 16) / floats;
  // An overview is much of the work and shares none of it, so small groups spread better over threads.
  if (fit < 6 || network.config.has_overview()) return floats < 1 << 20 ? 3 : 1;
  return std::min(fit / 6 * 6, Group::kLargest);  // The rows of a convolution's tile.
}

}  // namespace

Player::Player(const Network& network, const Ops& ops, const StopRule& rule, Index rows, bool looks_ahead)
    : group(network, ops, rule, rows, rule.budget ? rule.budget : network.config.cache_length), net_(network),
      ops_(ops), rule_(rule), looks_ahead_(looks_ahead) {}

void Player::add(const Source& source, Index image, Point start, bool follows, CameraStatistics* statistics,
                 CameraSettings camera) {
  const Config& config = net_.config;
  if (!config.has_overview()) return group.add(image, {source.extent()}, start, follows);
  const Thumbnail thumbnail = source.thumbnail(config.overview_pool, config.retina.edge);
  std::optional<CameraMeter> meter;
  if (statistics) meter.emplace(source.size, source.channels, config.overview_pool, camera);
  group.add(image, {source.extent(), &thumbnail, meter ? &*meter : nullptr}, start, follows);
  if (meter) *statistics = meter->finish();
}

void Player::look(Index row, const Source& source, Point center) {
  const Retina& retina = net_.config.retina;
  if (glimpse_.size() < retina.floats(source.channels)) glimpse_ = Buffer(retina.floats(source.channels));
  source.glimpse(ops_, retina, center, glimpse_.data());
  group.see(row, glimpse_.data(), source.channels);
}

void Player::fixate(const Source* const* sources, const Episodes& out) {
  const Index step = group.step();
  if (step == 0) is_alone_ = group.size() == 1;
  if (!looks_ahead_ || !is_alone_) {
    for (Index row = 0; row < group.size(); ++row) look(row, *sources[group[row].image], group[row].center);
  } else if (!group.has_seen()) {
    const Index ahead = std::min(certain_steps(rule_, step), kSharing);
    const Point* centers = group.look_ahead(ahead);
    for (Index row = 0; row < ahead; ++row) look(row, *sources[group[0].image], centers[row]);
  }
  group.think();
  std::array<bool, Group::kLargest> ended{};
  for (Index row = 0; row < group.size(); ++row) {
    const Index image = group[row].image, record = rule_.budget ? image * rule_.budget + step : image;
    const StopReason reason = group.believe(row, out.beliefs + record * net_.config.classes);
    if (out.detections) group.detect(row, out.detections + record * net_.config.detection_size());
    out.fixations[record] = group[row].center;
    out.steps[image] = step + 1;
    out.stop_reasons[image] = reason;
    out.familiar[image] = group[row].familiar;
    ended[row] = rule_.budget && (reason != StopReason::budget || rule_.is_last(step));
  }
  group.move(ended);
}

void run(const Network& network, const Ops& ops, const Request& request, const Episodes& out, Index threads) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  const Index count = request.count, size = std::min(count, group_size(network));
  const Index budget = request.rule.budget, classes = network.config.classes;
  const Index detected = out.detections ? budget * network.config.detection_size() : 0;
  const bool looks_ahead = network.config.has_overview() && is_heavy(network);
  const Index rows = looks_ahead ? std::max(size, std::min(kSharing, budget)) : size;
  std::atomic<Index> next{0};
  const auto work = [&] {
    Player player(network, ops, request.rule, rows, looks_ahead);
    for (Index first; (first = next.fetch_add(size)) < count;) {
      for (Index image = first; image < std::min(first + size, count); ++image) {
        std::fill_n(out.fixations + image * budget, budget, Point{nan, nan});
        std::fill_n(out.beliefs + image * budget * classes, budget * classes, nan);
        std::fill_n(out.detections + image * detected, detected, nan);
        CameraStatistics* statistics = out.camera ? out.camera + image : nullptr;
        player.add(*request.sources[image], image, request.starts[image], request.follows, statistics, request.camera);
      }
      while (player.group.size() > 0) player.fixate(request.sources, out);
    }
  };
  std::vector<std::future<void>> helpers;
  for (Index i = 1; i < threads && i * size < count; ++i) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (auto& helper : helpers) helper.get();
}

Stepper::Stepper(const Network& network, const Ops& ops, const StopRule& rule, const Source& first,
                 CameraStatistics* statistics, CameraSettings camera)
    : config_(network.config), rule_{0, rule.thresholds, rule.learned}, player_(network, ops, rule_, 1, false) {
  player_.add(first, 0, kNowhere, false, statistics, camera);
}

bool Stepper::is_full() const {
  return config_.core == Config::Core::transformer && player_.group.step() == config_.cache_length;
}

Stepper::Result Stepper::step(const Source& frame, Point center, float* belief, float* detection) {
  player_.group[0].center = center;
  player_.group[0].extent = frame.extent();
  const Source* sources[] = {&frame};
  Index steps;
  Result result;
  player_.fixate(sources, {&steps, &center, belief, &result.reason, &result.familiar, detection});
  return result;
}

}  // namespace fixcore
