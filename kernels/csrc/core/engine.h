// The one loop of an episode: cut a glimpse from a source, and step on it. Batches, files and streams all take it.
#pragma once

#include "step.h"

namespace fixcore {

struct Request {
  const Source* const* sources;  // (count)
  Index count;
  const Point* starts;   // (count); NaN means the network's own start
  const StopRule& rule;  // with a budget from 1 to cache_length
  CameraSettings camera{};
  bool follows = false;  // Whether each start is a finding of the frame before, which may have moved a little.
};

// The caller's arrays. Rows after an episode's stop are set to NaN.
struct Episodes {
  Index* steps;              // (count)
  Point* fixations;          // (count, budget)
  float* beliefs;            // (count, budget, classes)
  StopReason* stop_reasons;  // (count)
  bool* familiar;            // (count)
  float* detections = nullptr;         // (count, budget, classes + 4), if the model has them and they are wanted
  CameraStatistics* camera = nullptr;  // (count), of the overview's thumbnails, if they are wanted
};

// Whole episodes. It only reads `network`, so any number of calls may share one. A source's exception passes through.
void run(const Network& network, const Ops& ops, const Request& request, const Episodes& out, Index threads);

// A group of episodes, and what feeds it. It belongs to one thread.
class Player {
 public:
  Player(const Network& network, const Ops& ops, const StopRule& rule, Index rows, bool looks_ahead);

  // Begins the episode of the caller's `image`. With `statistics`, the overview measures its thumbnail.
  void add(const Source& source, Index image, Point start, bool follows, CameraStatistics* statistics,
           CameraSettings camera);
  // Makes one fixation of every episode, on its image among `sources`. Those that end leave the group. Under a rule
  // with no budget none ends, and `out` has one row for each, which takes the latest fixation.
  void fixate(const Source* const* sources, const Episodes& out);

  Group group;

 private:
  void look(Index row, const Source& source, Point center);

  const Network& net_;
  const Ops& ops_;
  const StopRule& rule_;
  const bool looks_ahead_;
  bool is_alone_ = false;  // Whether the group began with one episode.
  Buffer glimpse_;
};

// One episode whose image may change from one fixation to the next, and which never ends by itself.
class Stepper {
 public:
  struct Result {
    StopReason reason;  // `budget`, unless the model has seen enough.
    bool familiar;
  };

  // An overview takes the `first` frame alone, and with `statistics` measures it. The rule's budget does not count.
  Stepper(const Network& network, const Ops& ops, const StopRule& rule, const Source& first,
          CameraStatistics* statistics = nullptr, CameraSettings camera = {});
  Stepper(const Stepper&) = delete;

  // Where the model would look next.
  Point center() { return player_.group[0].center; }
  // Whether a transformer's cache has no room for another step.
  bool is_full() const;
  // Writes the (classes) belief, and any detection. If the frame throws, no step has been made.
  Result step(const Source& frame, Point center, float* belief, float* detection);

 private:
  const Config& config_;
  const StopRule rule_;
  Player player_;
};

}  // namespace fixcore
