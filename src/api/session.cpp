#include "api/observed_thread.hpp"

namespace layerwatt::v1 {
namespace {

/// For what must not throw. Only a lack of memory is lost this way.
void quietly(auto work) noexcept {
  try {
    work();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

Session::Session(std::string_view path, const Options& options)
    : core_{detail::with_public_errors(
          [&] { return std::make_shared<detail::Core>(path, options); })} {}

Session::~Session() {
  quietly([&] { stop(); });
}

Layer Session::layer(std::string_view name, std::string_view type,
                     std::optional<std::uint64_t> params) {
  return Layer{core_->layer(name, type, params)};
}

void Session::step(std::optional<double> loss) noexcept {
  if (!core_->recording()) return;
  detail::settle_observed(*core_);
  core_->end_update();
  Track{core_->session().recorder()}.mark(EventKind::user_step);
  if (loss) quietly([&] { core_->session().add_loss({now(), *loss, LossKind::given}); });
}

void Session::stop() {
  detail::settle_observed(*core_);
  detail::with_public_errors([&] { core_->stop(); });
}

struct Region::Open {
  detail::Core* core;
  layerwatt::Region region;
};

Region::Region(Session& session, std::string_view name) {
  if (name.empty()) throw Error{"A region has no name. Give it one."};
  open_ = std::make_unique<Open>(Open{session.core_.get(), {{now(), 0}, std::string{name}}});
}

Region::~Region() {
  if (!open_->core->recording()) return;
  open_->region.range.end = now();
  quietly([&] { open_->core->session().add_region(std::move(open_->region)); });
}

void Region::add_tokens(std::uint64_t count) noexcept { open_->region.tokens += count; }

}  // namespace layerwatt::v1
