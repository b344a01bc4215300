// The bindings of the engine: whole episodes, and episodes that are stepped a frame at a time.
#include "../core/engine.h"
#include "../core/model.h"
#include "../core/overview.h"
#include "arrays.h"

namespace fixcore {
namespace {

// From a fixcore.stopping.StopRule.
StopRule read_rule(py::handle rule) {
  const auto name = [](const char* text) { return py::handle(PyUnicode_InternFromString(text)); };
  static const py::handle kBudget = name("budget"), kThresholds = name("thresholds"), kLearned = name("learned");
  const auto thresholds = rule.attr(kThresholds).cast<py::tuple>();
  expect(!thresholds.empty(), "a rule must have a threshold or None");
  StopRule read{rule.attr(kBudget).cast<std::optional<Index>>().value_or(0), {}, rule.attr(kLearned).cast<bool>()};
  read.thresholds.reserve(thresholds.size());
  for (const py::handle threshold : thresholds) {
    read.thresholds.push_back(threshold.is_none() ? std::numeric_limits<float>::infinity() : threshold.cast<float>());
  }
  return read;
}

// An array for the detections of so many fixations, or None if the model has none.
std::optional<Floats> room_for_detections(const Config& config, Shape fixations) {
  if (!config.detection_head) return std::nullopt;
  fixations.push_back(config.detection_size());
  return Floats(std::move(fixations));
}

class Engine {
 public:
  const Ops& ops;
  const Model model;

  Engine(std::string_view plan, const std::string& instruction_set)
      : ops(ops_named(instruction_set)), model(Plan(plan)) {}

  py::tuple run(const py::array& pixels, const Floats& starts, py::handle given_rule, Index threads) const {
    const Images images = with_colours(view(pixels));
    const StopRule rule = budgeted(given_rule);
    const Index count = images.count, budget = rule.budget, classes = model.network.config.classes;
    std::vector<ArraySource> arrays;
    std::vector<const Source*> sources;
    arrays.reserve(count);
    for (Index image = 0; image < count; ++image) sources.push_back(&arrays.emplace_back(images, image));
    const Request request{sources.data(), count, points(starts, count), rule, model.checks.camera};

    Floats probs(Shape{count, classes}), path(Shape{count, budget, 2}), beliefs(Shape{count, budget, classes});
    py::array_t<Index> steps(count), reasons(count);
    py::array_t<bool> familiar(count);
    std::optional<Floats> detections = room_for_detections(model.network.config, {count, budget});
    std::vector<CameraStatistics> statistics(measures() ? count : 0);
    const Episodes out{steps.mutable_data(), reinterpret_cast<Point*>(path.mutable_data()), beliefs.mutable_data(),
                       reinterpret_cast<StopReason*>(reasons.mutable_data()), familiar.mutable_data(),
                       detections ? detections->mutable_data() : nullptr, measures() ? statistics.data() : nullptr};
    float* final_beliefs = probs.mutable_data();
    std::vector<Verdict> faults;
    {
      py::gil_scoped_release release;
      fixcore::run(model.network, ops, request, out, threads);
      for (Index image = 0; image < count; ++image) {
        const float* last = out.beliefs + (image * budget + out.steps[image] - 1) * classes;
        std::copy_n(last, classes, final_beliefs + image * classes);
        const Verdict verdict = measures() ? model.checks.judge_camera(images.size(), statistics[image])
                                           : model.checks.judge(images, image);
        if (verdict.is_familiar()) continue;
        out.familiar[image] = false;
        faults.push_back(verdict);
      }
    }
    return py::make_tuple(py::make_tuple(probs, steps, path, beliefs, reasons, familiar, detections), faults);
  }

  py::tuple run_one(py::handle frame, const Floats& start, py::handle given_rule, bool follows) const {
    const FrameSource source(frame);
    const Source* sources[] = {&*source};
    const StopRule rule = budgeted(given_rule);
    const Request request{sources, 1, points(start, 1), rule, model.checks.camera, follows};
    const Index classes = model.network.config.classes, detection_size = model.network.config.detection_size();
    std::vector<float> beliefs(rule.budget * classes), detections(rule.budget * detection_size);
    std::vector<Point> path(rule.budget);
    Index steps;
    StopReason reason;
    bool familiar;
    CameraStatistics statistics;
    Fault fault;
    {
      py::gil_scoped_release release;
      const Episodes out{&steps, path.data(), beliefs.data(), &reason, &familiar, detections.data(),
                         measures() ? &statistics : nullptr};
      fixcore::run(model.network, ops, request, out, 1);
      fault = judge(source, statistics);
    }
    const Floats believed = copy_of(beliefs.data(), {steps, classes}), visited = copy_of(path.data(), {steps, 2});
    std::optional<Floats> detected;
    if (detection_size) detected = copy_of(detections.data(), {steps, detection_size});
    return py::make_tuple(py::make_tuple(believed, visited, Index(reason), familiar && !fault, detected), fault);
  }

  Floats places(py::handle frame) const {
    const Config& config = model.network.config;
    expect(config.has_overview(), "the model must have an overview");
    const FrameSource source(frame);
    const Thumbnail thumbnail = source->thumbnail(config.overview_pool, config.retina.edge);
    const Overview overview(model.network, ops, {source->extent(), &thumbnail});
    Floats places(Shape{overview.cells(), 3});
    overview.write_places(places.mutable_data());
    return places;
  }

  // Whether the overview measures each image for the camera's tests.
  bool measures() const { return model.checks.shares_thumbnail(model.network.config); }

  // Of a frame on which an episode has begun. The `statistics` count only if the overview has measured them.
  Fault judge(const FrameSource& source, const CameraStatistics& statistics) const {
    return fault_in(measures() ? model.checks.judge_camera(source->size, statistics) : source.judged_by(model.checks));
  }

 private:
  static const Point* points(const Floats& starts, Index count) {
    expect(starts.ndim() == 2 && starts.shape(0) == count && starts.shape(1) == 2, "starts must be (N, 2)");
    return reinterpret_cast<const Point*>(starts.data());
  }

  StopRule budgeted(py::handle given) const {
    StopRule rule = read_rule(given);
    expect(rule.budget >= 1 && rule.budget <= model.network.config.cache_length,
           "the budget must be 1 to the cache length");
    return rule;
  }
};

class BoundStepper {
 public:
  BoundStepper(const Engine& engine, py::handle first, py::handle given_rule) : config_(engine.model.network.config) {
    const FrameSource source(first);
    const StopRule rule = read_rule(given_rule);
    py::gil_scoped_release release;
    CameraStatistics statistics;
    const Model& model = engine.model;
    stepper_.emplace(model.network, engine.ops, rule, *source, engine.measures() ? &statistics : nullptr,
                     model.checks.camera);
    fault = engine.judge(source, statistics);
  }

  Fault fault;  // Of the first frame.

  Floats center() {
    const Point next = stepper_->center();
    return copy_of(&next, {2});
  }

  py::tuple step(py::handle frame, const Floats& at) {
    const FrameSource source(frame);
    const Point fixation = point(at);
    expect(!stepping_, "an episode must be stepped by one thread at a time");
    expect(!stepper_->is_full(), "the cache is full");
    Floats belief(config_.classes);
    std::optional<Floats> detection = room_for_detections(config_, {});
    float *out = belief.mutable_data(), *detected = detection ? detection->mutable_data() : nullptr;
    Stepper::Result result;
    {
      const Raised flag(stepping_);
      std::optional<py::gil_scoped_release> release;
      if (config_.retina.size > kWidest) release.emplace();  // A small glimpse's step is over before a thread wakes.
      result = stepper_->step(*source, fixation, out, detected);
    }
    return py::make_tuple(belief, center(), Index(result.reason), result.familiar, detection);
  }

 private:
  // Holds a flag up for as long as it lives.
  struct Raised {
    explicit Raised(bool& flag) : flag(flag) { flag = true; }
    ~Raised() { flag = false; }
    bool& flag;
  };

  const Config& config_;
  std::optional<Stepper> stepper_;
  bool stepping_ = false;  // The GIL guards it.
};

}  // namespace

void bind_episodes(py::module_& module) {
  py::class_<Engine>(module, "Engine")
      .def(py::init<std::string_view, const std::string&>())
      .def("run", &Engine::run)
      .def("run_one", &Engine::run_one, py::arg("frame"), py::arg("start"), py::arg("rule"), py::arg("follows") = false)
      .def("places", &Engine::places);
  py::class_<BoundStepper>(module, "Stepper")
      .def(py::init<const Engine&, py::handle, py::handle>(), py::keep_alive<1, 2>())
      .def_readonly("fault", &BoundStepper::fault)
      .def("center", &BoundStepper::center)
      .def("step", &BoundStepper::step);
  module.def("stop_reason", [](py::handle rule, Index step, float confidence, float stop_odds) {
    return Index(read_rule(rule).reason(step, confidence, stop_odds));
  });
}

}  // namespace fixcore
