#include "bindings/shared_hook.hpp"

#include <vector>

#include "bindings/graph.hpp"
#include "bindings/quick_function.hpp"
#include "record/stopwatch.hpp"

namespace layerwatt::python {

struct SharedHook::Audience {
  std::shared_ptr<Capture> capture;
  nb::callable running_node;
  const ThreadSpans* thread = nullptr;
  std::vector<std::shared_ptr<Listener>> passes;  ///< The innermost last.

  static nb::object tell(const Audience& self, PyObject* const* gradient) {
    const Stopwatch stopwatch{self.capture->session().recorder()};
    if (self.passes.empty() || self.passes.back()->arrive_next(*gradient)) return nb::none();
    if (const nb::object node = self.running_node(); !node.is_none()) {
      const Origins::Sequence sequence = sequence_of(node);
      for (std::size_t left = self.passes.size(); left-- > 0;) {
        if (self.passes[left]->arrive_at(sequence, *gradient)) break;
      }
    }
    return nb::none();
  }
};

SharedHook::SharedHook(std::shared_ptr<Capture> capture, nb::object carrier, nb::dict hooks,
                       nb::callable running_node)
    : carrier_{std::move(carrier)},
      hooks_{std::move(hooks)},
      audience_{std::make_shared<Audience>(std::move(capture), std::move(running_node))},
      hook_{quick_function<Audience::tell, 1>(audience_)} {}

bool SharedHook::listen(std::shared_ptr<Listener> pass, const ThreadSpans* thread) {
  if (!audience_->passes.empty() && audience_->thread != thread) return false;
  hooks_[nb::none()] = hook_;
  audience_->thread = thread;
  audience_->passes.push_back(std::move(pass));
  return true;
}

void SharedHook::forget(const Listener* pass) {
  std::erase_if(audience_->passes, [&](const auto& one) { return one.get() == pass; });
  if (audience_->passes.empty()) hooks_.clear();
}

void SharedHook::attach(nb::handle node) const {
  static const nb::handle method = PyUnicode_InternFromString("_register_hook_dict");
  node.attr(method)(carrier_);
}

}  // namespace layerwatt::python
