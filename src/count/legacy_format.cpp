#include "count/legacy_format.hpp"

#include "base/text.hpp"

namespace layerwatt::count {
namespace {

constexpr std::uint64_t kStoredVersion = 1;

void each_figure(auto& row, auto visit) {
  for (std::size_t phase = 0; phase < kPhases.size(); ++phase) {
    visit(row.calls[phase]);
    visit(row.self[phase].macs);
    visit(row.self[phase].elementwise);
  }
  for (auto& size : row.held) visit(size);
}

/// Reads space-separated numbers. After an error it returns 0, which ends the decoder's loops.
class NumberReader {
 public:
  explicit NumberReader(std::string_view text) : text_{text} {}

  std::uint64_t next(std::uint64_t most = UINT64_MAX) {
    const std::size_t end = text_.find(' ');
    const auto number = parse_number<std::uint64_t>(text_.substr(0, end));
    sound_ = sound_ && end != std::string_view::npos && number && *number <= most;
    text_.remove_prefix(sound_ ? end + 1 : text_.size());
    return sound_ ? *number : 0;
  }
  [[nodiscard]] bool sound() const { return sound_; }

 private:
  std::string_view text_;
  bool sound_ = true;
};

}  // namespace

std::optional<StoredCounts> decode(std::string_view text, std::size_t layers) {
  NumberReader reader{text};
  if (reader.next() != kStoredVersion || layers == 0) return std::nullopt;
  const auto layer = [&] { return static_cast<LayerId>(reader.next(layers - 1)); };
  StoredCounts counts{.saw_optimizer = reader.next(1) == 1};
  for (std::uint64_t signatures = reader.next(); signatures > 0 && reader.sound(); --signatures) {
    StoredCalls one{
        layer(), reader.next(), reader.next(), reader.next(),
        static_cast<Outcome>(reader.next(static_cast<std::uint64_t>(Outcome::weights)))};
    for (std::uint64_t rows = reader.next(layers); rows > 0 && reader.sound(); --rows) {
      each_figure(one.layers[layer()], [&](std::uint64_t& figure) { figure = reader.next(); });
    }
    counts.signatures.push_back(std::move(one));
  }
  return reader.sound() ? std::optional{std::move(counts)} : std::nullopt;
}

}  // namespace layerwatt::count
