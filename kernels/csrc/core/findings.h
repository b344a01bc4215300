// What an answer rests on: the objects that an episode's glimpses showed. export/findings.py is held to this.
#pragma once

#include <cmath>
#include <vector>

#include "decision.h"
#include "pixels.h"

namespace fixcore {

constexpr Index kBoxNumbers = 4;
constexpr Point kNowhere{NAN, NAN};
constexpr float kNoEvidence = -1000;  // A class with no more evidence than this cannot be found.
constexpr float kLargestLogSide = 8;

// One finished episode, in the pixels of the caller's image.
struct Path {
  Index steps;
  const Point* fixations;  // (steps)
  const float* beliefs;    // (steps, classes)
  // (steps, classes + 4), or null without a detection head. A row has the log-odds that the glimpse shows each class
  // rather than nothing. Then comes a box: its middle's shift from the fixation and the logarithms of its sides, all in
  // windows.
  const float* detections;
  Point extent, window;  // The sides of the image, and of a glimpse's finest scale.
};

struct Finding {
  Index label;
  float score;
  Point point;
  Point low, high;  // The corners of its box, inside the image.
};

// The findings of the classes that `probs` name, strongest first.
//
// A class's strongest glimpse is a finding. So is any other that clearly shows the class, unless a stronger one's box
// is in its view: it then shows the same object. Without detections, a class has one finding: the glimpse that raised
// its probability most.
std::vector<Finding> findings_of(const Path& path, const Labels& labels, const float* probs);

}  // namespace fixcore
