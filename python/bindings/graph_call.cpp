#include "bindings/graph_call.hpp"

#include <nanobind/stl/tuple.h>

#include <utility>

#include "bindings/bind.hpp"
#include "bindings/capture.hpp"

namespace layerwatt::python {
namespace {

/// What one profile times in a graph: a kernel for each call site, or nothing for the caller's own.
struct KernelPlan {
  std::shared_ptr<capture::Capture> capture;
  std::vector<std::optional<capture::Kernel>> sites;
};

/// One run of a graph, as a context manager. Its address names the span of the current kernel.
class GraphCall {
 public:
  explicit GraphCall(nb::list plans) : plans_{std::move(plans)} {}

  void enter() { outer_ = std::exchange(running, nb::find(this).release().ptr()); }

  void exit() {
    const nb::object self = nb::steal(std::exchange(running, std::exchange(outer_, nullptr)));
    for (const nb::handle plan : plans_) nb::cast<KernelPlan&>(plan).capture->leave(token());
  }

  static void mark(std::size_t site) {
    if (running == nullptr) return;
    const GraphCall& call = *nb::inst_ptr<GraphCall>(running);
    for (const nb::handle plan : call.plans_) {
      const auto& [capture, sites] = nb::cast<const KernelPlan&>(plan);
      if (site < sites.size() && sites[site]) {
        capture->enter_kernel(*sites[site], call.token());
      } else {
        capture->leave(call.token());
      }
    }
  }

 private:
  [[nodiscard]] Token token() const { return reinterpret_cast<Token>(this); }

  static inline thread_local PyObject* running = nullptr;  // It and `outer_` own references.
  PyObject* outer_ = nullptr;
  nb::list plans_;
};

}  // namespace

void bind_graph_call(nb::module_& module) {
  using Sites = std::vector<std::optional<std::tuple<LayerId, bool, bool>>>;
  nb::class_<KernelPlan>(module, "KernelPlan")
      .def("__init__", [](KernelPlan* self, const PythonCapture& capture, const Sites& sites) {
        new (self) KernelPlan{capture.core(), {}};
        for (const auto& site : sites) {
          auto& kernel = self->sites.emplace_back();
          if (site) kernel = {std::get<0>(*site), std::get<1>(*site), std::get<2>(*site)};
        }
      });
  nb::class_<GraphCall>(module, "GraphCall")
      .def(nb::init<nb::list>())
      .def("__enter__", &GraphCall::enter)
      .def("__exit__", [](GraphCall& self, const nb::args& /*error*/) { self.exit(); });
  module.def("mark_kernel", &GraphCall::mark);
}

}  // namespace layerwatt::python
