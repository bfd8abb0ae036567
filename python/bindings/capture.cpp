#include "bindings/capture.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include <atomic>

#include "bindings/gil.hpp"
#include "bindings/values.hpp"

namespace layerwatt::python {

std::uint64_t UnobservedEngine::thread() noexcept {
  static std::atomic<std::uint64_t> threads = 0;
  thread_local const std::uint64_t number = ++threads;
  return number;
}

std::uint64_t UnobservedEngine::next_node() noexcept {
  const nb::object number = nb::steal(PyObject_CallNoArgs(next_node_.ptr()));
  if (!number) PyErr_Clear();
  return number ? PyLong_AsUnsignedLongLongMask(number.ptr()) : 0;
}

UnobservedEngine& UnobservedEngine::with(nb::callable next_node) {
  static UnobservedEngine engine;
  engine.next_node_ = next_node.release();
  return engine;
}

/// Autograd's workers ask for the allocator's figures too, and do not have the GIL.
class PythonCapture::CudaProbe final : public capture::DeviceProbe {
 public:
  explicit CudaProbe(nb::object probe) : probe_{std::move(probe)} {}

  void close() { probe_.reset(); }
  bool active() override { return ask<bool>("active").value_or(false); }
  std::optional<DevicePlace> locate(capture::Caller caller) override {
    const auto or_none = [](void* object) {
      return nb::handle{object != nullptr ? static_cast<PyObject*>(object) : Py_None};
    };
    const auto place = ask<std::pair<int, DeviceClock::Stream>>("locate", or_none(caller.module),
                                                                or_none(caller.arguments));
    return place ? std::optional<DevicePlace>{{place->first, place->second}} : std::nullopt;
  }
  std::optional<capture::DeviceMemory> memory(int device) override {
    std::optional<std::pair<std::uint64_t, std::uint64_t>> figures;
    outlive_python([&] {
      const nb::gil_scoped_acquire gil;
      try {
        figures = ask<std::pair<std::uint64_t, std::uint64_t>>("memory", device);
      } catch (const nb::python_error& error) {
        if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();  // It is raised later.
      }
    });
    if (!figures) return std::nullopt;
    return capture::DeviceMemory{device, figures->first, figures->second};
  }

 private:
  template <typename Answer, typename... Arguments>
  std::optional<Answer> ask(const char* method, Arguments... arguments) {
    const nb::object probe = probe_;  // Python may let another thread close the capture.
    if (!probe) return std::nullopt;
    return nb::cast<std::optional<Answer>>(probe.attr(method)(arguments...));
  }

  nb::object probe_;
};

PythonCapture::PythonCapture(std::shared_ptr<Session> session, capture::Engine& engine,
                             nb::callable resolve, std::optional<Counting> counting)
    : session_{std::move(session)},
      core_{capture::Capture::open(*session_, engine,
                                   counting ? std::optional{counting->user_rules} : std::nullopt)},
      resolve_{std::move(resolve)} {
  if (!counting) return;
  run_rule_ = counting->run_rule;
  tensors_.emplace(std::move(counting->torch), engine);
}

Binding PythonCapture::resolve(nb::handle module, Token token, const Binding* known) {
  const capture::Context context = core_->context();
  if (context.unsampled || (known != nullptr && context.nested())) return {.role = Role::guest};
  const nb::object bind = resolve_;  // Another thread may close the capture meanwhile.
  core_->enter_activity(Activity::profiler, token);
  outlive_python([&] { bind(module, context.nested()); });
  core_->leave(token);
  const Binding* const found = modules_.find(token_of(module));
  return found != nullptr ? *found : Binding{.role = Role::guest};
}

unsigned PythonCapture::enter_module(nb::handle module, nb::handle arguments, nb::handle keywords) {
  if (!resolve_ || !core_->is_open()) return 0;
  const Binding* const found = modules_.find(token_of(module));
  const Binding binding = found != nullptr && found->role != Role::guest
                              ? *found
                              : resolve(module, token_of(keywords), found);
  const bool may_be_known = binding.stock != Stock::no && tensors_;
  const auto [site, top_level] = core_->enter_module(
      {token_of(keywords),
       binding.role,
       binding.layer,
       binding.has_rule,
       may_be_known ? tensors_->key_of(binding, module.ptr(), arguments.ptr(), keywords.ptr()) : 0,
       {module.ptr(), arguments.ptr()}});
  const bool wants_output = site == Activity::criterion || (binding.has_rule && site.is_layer());
  return (wants_output ? kWantsOutput : 0) | (top_level ? kTopLevel : 0);
}

void PythonCapture::leave_module(nb::handle keywords, nb::handle output) {
  if (!output || !tensors_) {
    core_->leave(token_of(keywords));
  } else if (void* const tensor = tensors_->as_tensor(output.ptr())) {
    core_->leave(token_of(keywords), std::span{&tensor, 1});
  } else {
    // Holding the tensors keeps another thread from freeing them while Python is called.
    std::vector<nb::object> held;
    tensors_->collect(output.ptr(), held);
    std::vector<void*> tensors;
    tensors.reserve(held.size());
    for (const nb::object& one : held) tensors.push_back(tensors_->as_tensor(one.ptr()));
    core_->leave(token_of(keywords), tensors);
  }
  if (core_->has_rule_calls()) run_rules();
}

std::vector<std::uintptr_t> PythonCapture::storages_of(const nb::list& tensors) const {
  std::vector<std::uintptr_t> storages;
  for (const nb::handle one : tensors) {
    if (const void* const storage = tensors_ ? tensors_->storage_of(one.ptr()) : nullptr) {
      storages.push_back(reinterpret_cast<std::uintptr_t>(storage));
    }
  }
  return storages;
}

void PythonCapture::run_rules() {
  if (!run_rule_ || !core_->is_open() || !core_->has_rule_calls()) return;
  const nb::object run_rule = run_rule_;
  const std::vector<capture::RuleCall> calls = core_->take_rule_calls();
  const auto token = reinterpret_cast<Token>(&calls);
  core_->enter_activity(Activity::profiler, token);
  try {
    for (const auto& [site, name, arguments, results] : calls) {
      nb::object macs;
      outlive_python([&] { macs = run_rule(name, to_python(arguments), to_python(results)); });
      if (macs.is_none()) {
        session_->work().mark_incomplete(site);
      } else {
        session_->work().add(site, {nb::cast<std::uint64_t>(macs)});
      }
    }
  } catch (const nb::python_error&) {  // Ctrl-C.
    core_->leave(token);
    throw;
  }
  core_->leave(token);
}

void PythonCapture::watch_cuda(nb::object probe) {
  cuda_ = std::make_shared<CudaProbe>(std::move(probe));
  core_->devices().watch(session_->devices(), cuda_);
}

void PythonCapture::close() {
  core_->close();
  resolve_.reset();
  run_rule_.reset();
  modules_.clear();
  if (cuda_) cuda_->close();
}

}  // namespace layerwatt::python
