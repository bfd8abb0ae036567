// Notices kernels that run outside torch's dispatcher, such as Triton's, NumPy's or an extension's.
//
// Such a kernel is invisible, but its result is not: it is a buffer that torch allocated and that
// no operator filled, or an array that came from NumPy.
#pragma once

#include <cstddef>
#include <vector>

#include "count/operator_call.hpp"

namespace layerwatt::count {

/// The name under which such a kernel is listed among the operators that have no rule.
inline constexpr std::string_view kUnseenKernel = "a kernel that runs outside torch";

class UnseenWork {
 public:
  /// The caller's id for the call that allocated a buffer.
  using Owner = std::size_t;

  /// Whether the operator makes a buffer that is worth following.
  static bool allocates(std::string_view name);

  /// While this is false, `note` needs to be called only for operators that allocate.
  [[nodiscard]] bool is_following() const { return !buffers_.empty(); }
  /// `in_function` says that the operator was called by a user's own autograd function.
  void note(const OperatorCall& call, Owner owner, bool in_function);
  /// At the end of the owner's call: whether such a kernel ran in it.
  bool settle(Owner owner);
  /// The same for all owners at once.
  std::vector<Owner> settle_all();

 private:
  struct Buffer {
    std::uintptr_t storage;  ///< 0 once it is certain that no operator filled it.
    Owner owner;
    bool zeroed;  ///< It has values, so any use of it is an ordinary one.
  };

  std::vector<Buffer> buffers_;
};

}  // namespace layerwatt::count
