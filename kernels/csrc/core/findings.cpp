#include "findings.h"

namespace fixcore {
namespace {

struct Candidate {
  Finding finding;  // Its box may pass the image's edge.
  float evidence;
  bool is_clear;  // Whether its class is likelier than nothing, and than any other.
  Point fixation;
};

Finding around(Index label, float score, Point middle, Point sides) {
  const Point low{middle.x - sides.x / 2, middle.y - sides.y / 2}, high{middle.x + sides.x / 2, middle.y + sides.y / 2};
  return {label, score, middle, low, high};
}

Finding clipped(Finding finding, Point extent) {
  for (Point* point : {&finding.point, &finding.low, &finding.high}) {
    *point = {std::clamp(point->x, 0.0f, extent.x), std::clamp(point->y, 0.0f, extent.y)};
  }
  return finding;
}

Candidate candidate_at(const Path& path, Index step, Index classes, Index label) {
  const float *evidence = path.detections + step * (classes + kBoxNumbers), *box = evidence + classes;
  const float own = evidence[label];
  const bool is_clear = own >= 0 && own >= *std::max_element(evidence, evidence + classes);

  const Point at = path.fixations[step], window = path.window;
  const auto side = [](float logarithm) { return std::exp(std::min(logarithm, kLargestLogSide)); };
  const Point middle{at.x + box[0] * window.x, at.y + box[1] * window.y};
  const Point sides{side(box[2]) * window.x, side(box[3]) * window.y};
  return {around(label, 1 / (1 + std::exp(-own)), middle, sides), own, is_clear, at};
}

bool is_in_view(const Finding& finding, Point fixation, Point window) {
  return finding.low.x < fixation.x + window.x / 2 && finding.high.x > fixation.x - window.x / 2 &&
         finding.low.y < fixation.y + window.y / 2 && finding.high.y > fixation.y - window.y / 2;
}

std::vector<Finding> detected(const Path& path, Index classes, const std::vector<Index>& named) {
  std::vector<Candidate> candidates;
  for (const Index label : named) {
    for (Index step = 0; step < path.steps; ++step) {
      const Candidate candidate = candidate_at(path, step, classes, label);
      if (candidate.evidence > kNoEvidence) candidates.push_back(candidate);
    }
  }
  const auto is_stronger = [](const Candidate& a, const Candidate& b) { return a.evidence > b.evidence; };
  std::stable_sort(candidates.begin(), candidates.end(), is_stronger);

  std::vector<Finding> findings;
  for (auto own = candidates.begin(); own != candidates.end(); ++own) {
    const auto hides_it = [&](const Candidate& stronger) {
      if (stronger.finding.label != own->finding.label) return false;
      return !own->is_clear || is_in_view(stronger.finding, own->fixation, path.window);
    };
    if (std::none_of(candidates.begin(), own, hides_it)) findings.push_back(own->finding);
  }
  return findings;
}

Finding most_telling(const Path& path, Index classes, Index label, float probability) {
  Index best = 0;
  float most = path.beliefs[label] - 1 / static_cast<float>(classes);
  for (Index step = 1; step < path.steps; ++step) {
    const float gain = path.beliefs[step * classes + label] - path.beliefs[(step - 1) * classes + label];
    if (gain > most) most = gain, best = step;
  }
  return around(label, probability, path.fixations[best], path.window);
}

}  // namespace

std::vector<Finding> findings_of(const Path& path, const Labels& labels, const float* probs) {
  std::vector<Index> named = labels.subjects(probs);
  std::vector<Finding> findings;
  if (!path.detections) {
    for (const Index label : named) findings.push_back(most_telling(path, labels.classes, label, probs[label]));
  } else if (!named.empty()) {
    std::sort(named.begin(), named.end());
    findings = detected(path, labels.classes, named);
  }
  for (Finding& finding : findings) finding = clipped(finding, path.extent);
  return findings;
}

}  // namespace fixcore
