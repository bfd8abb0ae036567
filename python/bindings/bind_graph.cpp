#include <nanobind/stl/tuple.h>

#include "bindings/bind.hpp"
#include "count/graph_rules.hpp"
#include "graph/graph_work.hpp"
#include "graph/xla_trace.hpp"

namespace layerwatt::python {

void bind_graph(nb::module_& module) {
  using graph::GraphWork;
  using Shapes = std::vector<std::optional<count::Shape>>;
  using Size = std::uint64_t;
  using Layer = std::tuple<std::optional<LayerId>, std::string, std::string, Size, Size, Size>;
  const auto to_bytes = [](const std::string& text) { return nb::bytes{text.data(), text.size()}; };
  nb::class_<GraphWork>(module, "GraphWork")
      .def(nb::init<>())
      .def(
          "add_operator",
          [](GraphWork& self, std::string_view path, const std::string& type, Shapes inputs,
             Shapes outputs, bool transposes_first, std::string equation,
             std::optional<double> runs, bool estimated) {
            auto work = count::count_graph_operator({type, std::move(inputs), std::move(outputs),
                                                     transposes_first, std::move(equation)});
            if (work) work->estimated = estimated;
            self.add(path, type, work, runs);
          },
          "path"_a, "type"_a, "inputs"_a, "outputs"_a, "transposes_first"_a, "equation"_a,
          "runs"_a.none(), "estimated"_a)
      .def("add_weight", &GraphWork::add_weight)
      .def("name_layer", [](GraphWork& self, const std::string& scope,
                            const std::string& name) { self.layer_names[scope] = name; })
      .def("label_xla_operators",
           [to_bytes](GraphWork& self, const nb::bytes& xspace) {
             return to_bytes(graph::label_xla_operators({xspace.c_str(), xspace.size()}, self));
           })
      .def("encode", [to_bytes](const GraphWork& self) { return to_bytes(self.encode()); })
      .def("count", [](const GraphWork& self, const std::vector<Layer>& given, bool backward) {
        if (given.empty()) throw nb::value_error("A model has at least one layer.");
        std::vector<LayerInfo> layers;
        std::vector<Memory> memory;
        for (const auto& [parent, name, type, params, bytes, gradient_bytes] : given) {
          layers.push_back({parent.value_or(kNoLayer), name, type, params});
          memory.push_back({bytes, gradient_bytes});
        }
        return graph::count_graph(self, layers, memory, backward);
      });
}

}  // namespace layerwatt::python
