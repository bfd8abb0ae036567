// Notices kernels that run outside torch's dispatcher, such as Triton's, NumPy's or an extension's.
//
// Such a kernel is invisible, but its result is not: it is a buffer that torch allocated and that
// no operator filled, or an array that came from NumPy. So is the handing of a tensor to NumPy.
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

  /// What called an operator. Each has fewer ordinary reasons to look like such a kernel.
  enum class Source : std::uint8_t {
    plain,     ///< It may log a tensor through NumPy, or get a constant from there, but not both.
    node,      ///< The backward pass of a user's own function. It may give zeros as a gradient.
    function,  ///< Such a function's forward pass.
  };

  /// Whether the operator makes a buffer that is worth following, or hands one to NumPy.
  static bool allocates(std::string_view name);

  /// While this is false, `note` needs to be called only for operators that allocate.
  [[nodiscard]] bool is_following() const { return !buffers_.empty(); }
  void note(const OperatorCall& call, Owner owner, Source source);
  /// At the end of the owner's call: whether such a kernel ran in it.
  bool settle(Owner owner);
  /// The same for all owners at once.
  std::vector<Owner> settle_all();

 private:
  enum class State : std::uint8_t {
    unfilled,
    constant,  ///< It has values, so any use of it is an ordinary one.
    exported,  ///< No buffer: the owner has handed a tensor to NumPy.
  };
  struct Buffer {
    std::uintptr_t storage;  ///< 0 once it is certain that no operator filled it.
    Owner owner;
    State state = State::unfilled;
    std::uintptr_t converted = 0;  ///< Its copy on another device or of another type.
  };

  /// Whether the call shows that the buffer is an ordinary one.
  static bool explains(const OperatorCall& call, Source source, Buffer& buffer);

  std::vector<Buffer> buffers_;
};

}  // namespace layerwatt::count
