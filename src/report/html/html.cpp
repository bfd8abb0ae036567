#include <initializer_list>

#include "report/html/assets.hpp"
#include "report/html/excerpt.hpp"
#include "report/html/page_data.hpp"
#include "report/report.hpp"

namespace layerwatt {
namespace {

// The page's bytes for each span and layer that it may hold, with room for everything else.
constexpr std::size_t kPageBytesPerSpan = 50;
constexpr std::size_t kPageBytesPerLayer = 1800;
constexpr std::size_t kMaxNotebookBytes = 1'500'000;

std::string escaped(std::string_view text,
                    std::initializer_list<std::pair<char, std::string_view>> escapes) {
  std::string out;
  out.reserve(text.size());
  for (const char character : text) {
    const auto* escape = escapes.begin();
    while (escape != escapes.end() && escape->first != character) ++escape;
    if (escape == escapes.end()) {
      out += character;
    } else {
      out += escape->second;
    }
  }
  return out;
}

std::string fill_page(std::string_view data) {
  const std::string inert = escaped(data, {{'<', "\\u003c"}});  // Nothing can end the script.
  std::string page;
  std::string_view rest = assets::kPage;
  for (const auto& [slot, text] : {std::pair{std::string_view{"@STYLE@"}, assets::kStyle},
                                   {"@DATA@", inert},
                                   {"@SCRIPT@", assets::kScript}}) {
    const std::size_t at = rest.find(slot);
    page.append(rest.substr(0, at)).append(text);
    rest.remove_prefix(at + slot.size());
  }
  return page.append(rest);
}

}  // namespace

std::string to_html(const Profile& profile, const SpanSource& spans, std::size_t most_bytes) {
  // Only very many long names or sensors need more than one round.
  for (std::size_t room = most_bytes;; room /= 3) {
    const Excerpt excerpt =
        take_excerpt(spans, to_nanos(profile.seconds), room / kPageBytesPerSpan);
    std::string page = fill_page(page_data(profile, excerpt, room / kPageBytesPerLayer));
    if (page.size() <= most_bytes || room == 0) return page;
  }
}

std::string to_notebook(const Profile& profile, const SpanSource& spans) {
  const std::string page = to_html(profile, spans, kMaxNotebookBytes);
  return R"(<iframe title="layerwatt report" sandbox="allow-scripts allow-downloads" )"
         R"(style="width:100%;height:760px;border:0" srcdoc=')" +
         escaped(page, {{'&', "&amp;"}, {'\'', "&#39;"}, {'<', "&lt;"}, {'>', "&gt;"}}) +
         "'></iframe>";
}

}  // namespace layerwatt
