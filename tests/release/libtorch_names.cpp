// Uses every released name of libtorch.hpp, and the names in `layerwatt` that a user's build sees.
// test_released_api.py checks that it compiles. Add to it for a new release, and change nothing.
#include <layerwatt/libtorch.hpp>
#include <type_traits>

static_assert(std::is_same_v<layerwatt::Session, layerwatt::v1::Session>);
static_assert(std::is_same_v<layerwatt::libtorch::Watch, layerwatt::v1::libtorch::Watch>);

layerwatt::Layer watch(layerwatt::Session& session, const torch::nn::Module& model) {
  const layerwatt::libtorch::Watch with_model{session, model};
  layerwatt::libtorch::Watch without{session};
  without.add(model, std::string{"name"});
  static_assert(noexcept(layerwatt::libtorch::layer_of(model)));
  return layerwatt::libtorch::layer_of(model);
}
