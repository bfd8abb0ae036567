#pragma once

#include <memory>

#include "bindings/capture.hpp"

namespace layerwatt::python {

/// One hook for any number of autograd nodes, at a fraction of the cost of `register_prehook`.
///
/// A node can be given the dict of hooks that a tensor has, as torch does after an in-place
/// operation. That cannot be undone, so a node must get it at most once; the dict is empty while
/// nobody listens. Every method needs the GIL.
class SharedHook {
 public:
  /// Hears of the nodes that are about to run.
  class Listener {
   public:
    virtual ~Listener() = default;
    /// False unless it knows which node this must be.
    virtual bool arrive_next(nb::handle gradient) = 0;
    /// False if the node is none of its own.
    virtual bool arrive_at(Origins::Sequence node, nb::handle gradient) = 0;
  };

  /// `hooks` is the dict of the tensor `carrier`, and `running_node()` gives this thread's node.
  SharedHook(std::shared_ptr<Capture> capture, nb::object carrier, nb::dict hooks,
             nb::callable running_node);

  /// False while another thread's passes listen, since threads number their nodes apart.
  bool listen(std::shared_ptr<Listener> pass, const ThreadSpans* thread);
  void forget(const Listener* pass);
  void attach(nb::handle node) const;

 private:
  struct Audience;

  nb::object carrier_;
  nb::dict hooks_;
  std::shared_ptr<Audience> audience_;
  nb::object hook_;
};

}  // namespace layerwatt::python
