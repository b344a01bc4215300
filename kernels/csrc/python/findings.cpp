// The bindings of findings, and of their tracking from frame to frame. Every backend's episodes go through them.
#include "../core/tracker.h"
#include "arrays.h"

namespace fixcore {
namespace {

using Sides = std::pair<float, float>;

// Holds the arrays that its path points into.
struct HeldPath {
  HeldPath(Floats beliefs, Floats fixations, std::optional<Floats> detections, Sides extent, Sides window)
      : beliefs(std::move(beliefs)), fixations(std::move(fixations)), detections(std::move(detections)),
        extent(extent), window(window) {}

  Path of(const Labels& labels) const {
    const auto has_shape = [&](const Floats& rows, Index columns) {
      return rows.ndim() == 2 && rows.shape(0) >= 1 && rows.shape(0) == beliefs.shape(0) && rows.shape(1) == columns;
    };
    expect(has_shape(beliefs, labels.classes) && has_shape(fixations, 2), "each fixation must have a belief");
    expect(!detections || has_shape(*detections, labels.classes + kBoxNumbers), "each must have a detection");
    expect(extent.first >= 0 && extent.second >= 0, "an extent must not be negative");
    return {beliefs.shape(0), reinterpret_cast<const Point*>(fixations.data()), beliefs.data(),
            detections ? detections->data() : nullptr, {extent.first, extent.second}, {window.first, window.second}};
  }

  Floats beliefs, fixations;
  std::optional<Floats> detections;
  Sides extent, window;
};

py::list listed(const std::vector<Finding>& findings) {
  py::list rows;
  for (const auto& [label, score, point, low, high] : findings) {
    rows.append(py::make_tuple(label, score, point.x, point.y, py::make_tuple(low.x, low.y, high.x, high.y)));
  }
  return rows;
}

Floats floats_of(Point point) { return copy_of(&point, {2}); }

}  // namespace

void bind_findings(py::module_& module) {
  module.attr("NO_EVIDENCE") = kNoEvidence;
  module.attr("LARGEST_LOG_SIDE") = kLargestLogSide;
  py::class_<HeldPath>(module, "Path").def(py::init<Floats, Floats, std::optional<Floats>, Sides, Sides>());
  module.def("findings", [](const HeldPath& held, Index classes, bool multilabel, Index background) {
    expect(classes >= 1, "there must be a class");
    const Labels labels{classes, multilabel, background};
    const Path path = held.of(labels);
    return listed(findings_of(path, labels, path.beliefs + (path.steps - 1) * classes));
  });
  py::class_<Tracker>(module, "Tracker")
      .def(py::init([](Index classes, bool multilabel, Index background) {
        expect(classes >= 1, "there must be a class");
        return Tracker({classes, multilabel, background});
      }))
      .def("begin", [](Tracker& self, py::handle frame) { return floats_of(self.begin(*FrameSource(frame))); })
      .def("followed", [](const Tracker& self) { return floats_of(self.followed()); })
      .def("finish", [](Tracker& self, const HeldPath& held) {
        self.finish(held.of(self.labels));
        return py::make_tuple(copy_of(self.probs().data(), {self.labels.classes}), listed(self.findings()));
      });
}

}  // namespace fixcore
