#include "io/reports/report.hpp"

#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

template <class T>
const T& get(const Report& report, std::string_view key, std::string_view kind) {
  const Report::Entry* entry = report.find(key);
  if (entry == nullptr) refuse("the report has no entry '{}'", key);
  const T* value = std::get_if<T>(&entry->value);
  if (value == nullptr) refuse("the report's entry '{}' is not {}", key, kind);
  return *value;
}

}  // namespace

Report& Report::put(Entry entry) {
  const auto [place, is_new] = places_.try_emplace(entry.key, entries_.size());
  (is_new ? entries_.emplace_back() : entries_[place->second]) = std::move(entry);
  return *this;
}

Report& Report::merge(const Report& other) {
  for (const Entry& entry : other.entries_) put(entry);
  return *this;
}

const Report::Entry* Report::find(std::string_view key) const {
  const auto place = places_.find(key);
  return place == places_.end() ? nullptr : &entries_[place->second];
}

bool Report::has(std::string_view key) const {
  const Entry* entry = find(key);
  return entry != nullptr && !std::holds_alternative<std::monostate>(entry->value);
}

double Report::number(std::string_view key) const {
  const Entry* entry = find(key);
  if (entry != nullptr && std::holds_alternative<Index>(entry->value))
    return static_cast<double>(integer(key));
  return get<double>(*this, key, "a number");
}

bool Report::flag(std::string_view key) const { return get<bool>(*this, key, "true or false"); }
Index Report::integer(std::string_view key) const { return get<Index>(*this, key, "an integer"); }
const std::string& Report::text(std::string_view key) const { return get<std::string>(*this, key, "text"); }
const Report::Texts& Report::texts(std::string_view key) const {
  return get<Texts>(*this, key, "a list of texts");
}
const Array& Report::array(std::string_view key) const { return get<Array>(*this, key, "an array"); }
Doubles Report::vector(std::string_view key) const { return array(key).to_doubles(); }
const Report& Report::group(std::string_view key) const { return get<Report>(*this, key, "a group"); }
const Report::List& Report::list(std::string_view key) const {
  return get<List>(*this, key, "a list of groups");
}

}  // namespace lossland
