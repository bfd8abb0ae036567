// Compiles fmt's non-inline functions once for all the stages. PyPI has no static library of them,
// and header-only use doubles the build time.
#include <fmt/format-inl.h>

template fmt::detail::thousands_sep_result<char> fmt::detail::thousands_sep_impl(locale_ref);
template char fmt::detail::decimal_point_impl(locale_ref);
