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
  if (fit < 6 || network.config.action == Config::Action::overview) return floats < 1 << 20 ? 3 : 1;
  return std::min(fit / 6 * 6, Group::kLargest);  // The rows of a convolution's tile.
}

// Plays the episodes of images [first, first + count).
void play(const Network& network, const Ops& ops, const Request& request, const Episodes& out, Index first, Index count,
          bool looks_ahead, Group& group, float* glimpse) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  const Images& images = request.images;
  const Index budget = request.rule.budget, classes = network.config.classes;
  std::fill_n(out.fixations + first * budget, count * budget, Point{nan, nan});
  std::fill_n(out.beliefs + first * budget * classes, count * budget * classes, nan);

  const Point extent{static_cast<float>(images.width), static_cast<float>(images.height)};
  for (Index image = first; image < first + count; ++image) {
    const Index block = network.config.overview_pool;
    std::optional<CameraMeter> meter;
    if (out.camera) meter.emplace(images, block, request.camera);
    group.add({extent, &images, image, block, meter ? &*meter : nullptr}, request.starts[image]);
    if (meter) out.camera[image] = meter->finish();
  }
  const auto look = [&](Index row, Index image, const Point& center) {
    crop(ops, images, network.config.retina, {image, 1, 1, &center, glimpse});
    group.see(row, glimpse, images.channels);
  };
  while (group.size() > 0) {
    if (looks_ahead && count == 1) {
      const Index ahead = group.has_seen() ? 0 : std::min(certain_steps(request.rule, group.step()), kSharing);
      const Point* centers = ahead ? group.look_ahead(ahead) : nullptr;
      for (Index row = 0; row < ahead; ++row) look(row, first, centers[row]);
    } else {
      for (Index row = 0; row < group.size(); ++row) look(row, group[row].image, group[row].center);
    }
    group.think();
    std::array<bool, Group::kLargest> ended{};
    for (Index row = 0; row < group.size(); ++row) {
      const Index image = group[row].image, record = image * budget + group.step();
      const StopReason reason = group.believe(row, out.beliefs + record * classes);
      out.fixations[record] = group[row].center;
      if ((ended[row] = reason != StopReason::budget || request.rule.is_last(group.step()))) {
        std::copy_n(out.beliefs + record * classes, classes, out.probs + image * classes);
        out.steps[image] = group.step() + 1;
        out.stop_reasons[image] = reason;
        out.familiar[image] = group[row].familiar;
      }
    }
    group.move(ended);
  }
}

}  // namespace

void run(const Network& network, const Ops& ops, const Request& request, const Episodes& out, Index threads) {
  const Index count = request.images.count, size = std::min(count, group_size(network));
  const bool looks_ahead = network.config.action == Config::Action::overview && is_heavy(network);
  const Index rows = looks_ahead ? std::max(size, std::min(kSharing, request.rule.budget)) : size;
  std::atomic<Index> next{0};
  const auto work = [&] {
    Group group(network, ops, request.rule, rows, request.rule.budget);
    Buffer glimpse(network.config.retina.floats(request.images.channels));
    for (Index first; (first = next.fetch_add(size)) < count;) {
      play(network, ops, request, out, first, std::min(size, count - first), looks_ahead, group, glimpse.data());
    }
  };
  std::vector<std::future<void>> helpers;
  for (Index i = 1; i < threads && i * size < count; ++i) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (auto& helper : helpers) helper.get();
}

}  // namespace fixcore
