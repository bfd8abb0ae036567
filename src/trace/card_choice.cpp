#include "trace/card_choice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/error.hpp"
#include "base/text.hpp"
#include "trace/power_shape.hpp"

namespace layerwatt::trace {
namespace {

using CardPlaces = std::vector<std::optional<std::size_t>>;

constexpr double kMostIdleWatts = 150;

/// In the order of the sentence of `power_gpu_chosen`.
enum class CardReason : std::uint8_t { follows, same_number, most_power };

struct CardEvidence {
  std::size_t card = 0;
  double watts = 0;
  bool follows = false;  // Its power rises and falls with the trace's kernels.
  bool same_number = false;
};

CardEvidence weigh_card(const TraceSensors& sensors, const Card& card, const BusyTime& busy) {
  const std::vector<CounterInfo>& counters = sensors.about.counters;
  for (std::uint32_t index = 0; index < counters.size(); ++index) {
    if (counters[index].device != card.id) continue;
    const PowerCurve curve = PowerCurve::of(sensors, index);
    if (curve.points().size() < 2) continue;
    const PowerShape shape = fit_power_shapes(curve, busy, counters[index].window).front();
    const double from = shape.lag + (shape.window / 2);
    const double watts =
        (curve.joules_until(from + busy.length()) - curve.joules_until(from)) / busy.length();
    const bool varies = curve.swing(-0.5, busy.length() + 1.5) > 0.1 * watts;
    return {.watts = watts,
            .follows = varies && shape.explained > 0.85 && shape.drop() > 0.2 * watts};
  }
  return {};
}

std::size_t find_card(std::span<const Card> cards, std::string_view wanted) {
  auto found = std::ranges::find_if(
      cards, [&](const Card& card) { return card.id == wanted || card.name == wanted; });
  if (found == cards.end()) {
    found = std::ranges::find(cards, parse_number<std::int64_t>(wanted), &Card::number);
  }
  if (found != cards.end()) return static_cast<std::size_t>(found - cards.begin());
  std::string list;
  for (const Card& card : cards) {
    list += fmt::format("{}{}", list.empty() ? "" : ", ", card.number);
    if (!card.name.empty() && card.name != std::to_string(card.number)) {
      list += " ('" + card.name + "')";
    }
  }
  throw Error{fmt::format("There are no readings of a GPU '{}'. {}", printable(wanted),
                          list.empty() ? "Leave --power-gpu out: there are none of any GPU."
                                       : "Give --power-gpu one of these: " + list + ".")};
}

CardPlaces take_wanted(const TraceSensors& sensors, std::span<const Card> cards,
                       std::string_view wanted) {
  CardPlaces places(std::max<std::size_t>(1, sensors.devices.size()));
  std::vector<std::size_t> order(places.size());
  std::iota(order.begin(), order.end(), 0);
  // One card for several GPUs is the busiest one's.
  if (order.size() > 1 && wanted.find(',') != std::string_view::npos) {
    std::ranges::sort(order, {}, [&](std::size_t i) {
      return std::pair{sensors.devices[i].rank, sensors.devices[i].index};
    });
  }
  for (std::size_t next = 0; !wanted.empty(); ++next) {
    const std::string_view word = wanted.substr(0, wanted.find(','));
    wanted.remove_prefix(std::min(word.size() + 1, wanted.size()));
    const std::size_t card = find_card(cards, word);
    if (next == order.size() || std::ranges::count(places, card) > 0) {
      throw Error{
          fmt::format("--power-gpu names a card twice, or more than the trace's {}. Name "
                      "one for each of the trace's GPUs.",
                      order.size())};
    }
    places[order[next]] = card;
  }
  return places;
}

/// `numbers_hold` says that a busier GPU of the trace has turned out to have its card's number.
std::pair<CardEvidence, CardReason> likeliest_card(const std::vector<CardEvidence>& free,
                                                   bool numbers_hold) {
  const CardEvidence best = std::ranges::max(free, {}, [](const CardEvidence& one) {
    return std::tuple{one.follows, one.follows && one.same_number, one.watts};
  });
  const auto same = std::ranges::find(free, true, &CardEvidence::same_number);
  if (same != free.end() && numbers_hold) return {*same, CardReason::same_number};
  if (best.follows) return {best, CardReason::follows};
  if (same != free.end() && (same->watts > kMostIdleWatts || same->watts >= 0.85 * best.watts)) {
    return {*same, CardReason::same_number};
  }
  return {best, CardReason::most_power};
}

}  // namespace

CardPlaces choose_cards(const Trace& trace, TraceSensors& sensors, std::span<const Card> cards,
                        std::string_view wanted) {
  if (!wanted.empty()) return take_wanted(sensors, cards, wanted);
  const std::vector<TracedDevice>& devices = sensors.devices;
  CardPlaces places(std::max<std::size_t>(1, devices.size()));
  if (cards.size() == 1) {
    const auto same = std::ranges::find(devices, cards.front().place, &TracedDevice::index);
    places[same == devices.end() ? 0 : static_cast<std::size_t>(same - devices.begin())] = 0;
    return places;
  }
  bool numbers_hold = false;
  for (std::size_t i = 0; i < std::min(places.size(), cards.size()); ++i) {
    const TracedDevice* device = devices.empty() ? nullptr : &devices[i];
    const BusyTime busy{trace, device};
    std::vector<CardEvidence> free;
    for (std::size_t card = 0; card < cards.size(); ++card) {
      if (std::ranges::count(places, card) > 0) continue;
      free.push_back(weigh_card(sensors, cards[card], busy));
      free.back().card = card;
      free.back().same_number = device != nullptr && device->index == cards[card].place;
    }
    const auto [chosen, reason] = likeliest_card(free, numbers_hold);
    numbers_hold = chosen.same_number && (i == 0 || numbers_hold);
    places[i] = chosen.card;
    // Where every card is the trace's, under its own number, there was no choice to tell of.
    if (numbers_hold && cards.size() <= devices.size()) continue;
    double others = 0;
    for (const CardEvidence& one : free) {
      others = std::max(others, one.card == chosen.card ? 0 : one.watts);
    }
    sensors.about.warnings.push_back({Code::power_gpu_chosen, cards.size(), cards[chosen.card].name,
                                      device == nullptr ? "host" : device->info.name, reason,
                                      chosen.watts, others});
  }
  return places;
}

}  // namespace layerwatt::trace
