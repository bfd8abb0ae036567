#include "report/html/excerpt.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <tuple>

#include "report/table/layout.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kSpanNameBytes = 200;
constexpr Nanos kNoCutoff = std::numeric_limits<Nanos>::max();

/// Keeps the values with the lowest ranks. All those below `cutoff()` are kept, and the cutoff
/// drops whenever there are too many.
template <typename Value>
class LowestRanked {
 public:
  using Entry = std::pair<Nanos, Value>;

  explicit LowestRanked(std::size_t most) : most_{most} {}

  [[nodiscard]] Nanos cutoff() const { return cutoff_; }
  void add(Nanos rank, Value value) {
    entries_.emplace_back(rank, std::move(value));
    if (entries_.size() > most_ + (most_ / 2)) trim(most_);
  }
  std::vector<Entry>& trim(std::size_t most) {
    if (entries_.size() <= most) return entries_;
    const auto first_out = entries_.begin() + static_cast<std::ptrdiff_t>(most);
    std::ranges::nth_element(entries_, first_out, {}, &Entry::first);
    cutoff_ = first_out->first;
    std::erase_if(entries_, [&](const Entry& entry) { return entry.first >= cutoff_; });
    return entries_;
  }

 private:
  std::size_t most_;
  Nanos cutoff_ = kNoCutoff;
  std::vector<Entry> entries_;
};

class ExcerptBuilder final : public SpanSink {
 public:
  ExcerptBuilder(Nanos length, std::size_t most_spans)
      : most_{most_spans},
        middle_{length / 2},
        bins_{static_cast<Nanos>(most_spans / 64) + 1},
        bin_width_{(length / bins_) + 1},
        nearest_{most_spans},
        longest_{most_spans / 4},
        readings_{most_spans / 8} {}

  std::uint32_t track(std::string_view group, std::string_view name) override {
    excerpt_.tracks.push_back({shortened(group, kSpanNameBytes), shortened(name, kSpanNameBytes)});
    return static_cast<std::uint32_t>(excerpt_.tracks.size() - 1);
  }

  // A parent is at least as long as its children, and as near to the middle of the run, so no span
  // is kept without its parent.
  void span(const Span& span) override {
    ++excerpt_.all_spans;
    excerpt_.end = std::max(excerpt_.end, span.range.end);
    const auto item = [&] {
      return Excerpt::Item{span.range, span.track, span.depth, span.kind,
                           shortened(span.name, kSpanNameBytes)};
    };
    if (distance(span.range) < nearest_.cutoff()) nearest_.add(distance(span.range), item());
    if (-span.range.length() < longest_.cutoff()) longest_.add(-span.range.length(), item());
  }

  void power(std::string_view domain, TimeRange range, double watts) override {
    if (!std::isfinite(watts) || range.length() <= 0) return;
    auto known = means_.find(domain);
    if (known == means_.end()) known = means_.try_emplace(std::string{domain}).first;
    std::vector<Mean>& means = known->second;
    if (means.empty() || bin(means.back().range.begin) < bin(range.begin)) means.push_back({range});
    means.back().range.end = range.end;
    means.back().seconds += to_seconds(range.length());
    means.back().joules += to_seconds(range.length()) * watts;
    if (distance(range) < readings_.cutoff()) {
      readings_.add(distance(range), {&means, {range, watts}});
    }
  }

  Excerpt finish() && {
    const bool whole = excerpt_.all_spans <= most_;
    for (auto& [rank, item] : nearest_.trim(whole ? most_ : most_ - (most_ / 4))) {
      excerpt_.spans.push_back(std::move(item));
    }
    if (!whole) {
      for (auto& [rank, item] : longest_.trim(most_ / 4)) {
        if (distance(item.range) >= nearest_.cutoff()) excerpt_.spans.push_back(std::move(item));
      }
      excerpt_.detail = {middle_ - nearest_.cutoff(), middle_ + nearest_.cutoff()};
      excerpt_.longer_than = -longest_.cutoff();
    }
    std::ranges::sort(excerpt_.spans, {}, [](const Excerpt::Item& item) {
      return std::tuple{item.track, item.depth, item.range.begin, item.range.end};
    });
    auto& readings = readings_.trim(most_ / 8);
    std::ranges::sort(readings, {},
                      [](const auto& entry) { return entry.second.second.range.begin; });
    excerpt_.power_averaged = readings_.cutoff() != kNoCutoff;
    for (const auto& [domain, means] : means_) {
      std::vector<Excerpt::Level> fine;
      for (const auto& [rank, reading] : readings) {
        if (reading.first == &means) fine.push_back(reading.second);
      }
      excerpt_.power.push_back({shortened(domain, kSpanNameBytes), splice(means, fine)});
    }
    return std::move(excerpt_);
  }

 private:
  struct Mean {
    TimeRange range;
    double seconds = 0;
    double joules = 0;
  };

  [[nodiscard]] Nanos distance(TimeRange range) const {
    return std::max({Nanos{0}, range.begin - middle_, middle_ - range.end});
  }
  [[nodiscard]] Nanos bin(Nanos time) const {
    return std::clamp<Nanos>(time / bin_width_, 0, bins_);
  }

  /// The single readings, in place of the means that they cover whole.
  static std::vector<Excerpt::Level> splice(const std::vector<Mean>& means,
                                            const std::vector<Excerpt::Level>& fine) {
    std::vector<Excerpt::Level> levels;
    auto next = fine.begin();
    for (const auto& [range, seconds, joules] : means) {
      const auto first = next;
      while (next != fine.end() && next->range.begin < range.end) ++next;
      if (first != next && first->range.begin == range.begin && next[-1].range.end == range.end) {
        levels.insert(levels.end(), first, next);
      } else {
        levels.push_back({range, joules / seconds});
      }
    }
    return levels;
  }

  std::size_t most_;
  Nanos middle_;
  Nanos bins_;
  Nanos bin_width_;
  LowestRanked<Excerpt::Item> nearest_;
  LowestRanked<Excerpt::Item> longest_;
  std::map<std::string, std::vector<Mean>, std::less<>> means_;
  LowestRanked<std::pair<const std::vector<Mean>*, Excerpt::Level>> readings_;
  Excerpt excerpt_;
};

}  // namespace

Excerpt take_excerpt(const SpanSource& source, Nanos length, std::size_t most_spans) {
  ExcerptBuilder builder{length, most_spans};
  source.emit(builder);
  return std::move(builder).finish();
}

}  // namespace layerwatt
