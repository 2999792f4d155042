#include "tests/fuzz/outline.hpp"

#include <zip.h>

#include <nlohmann/json.hpp>

#include "io/hdf5/hdf5.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::fuzz {
namespace {

using Json = nlohmann::ordered_json;
using Texts = std::vector<std::string>;

constexpr Index kMostNumbers = 100'000;

template <class T>
Array repeated(const Shape& shape, const Json& numbers) {
  const Index count = element_count(shape);
  const auto given = numbers.get<std::vector<T>>();
  if (count > kMostNumbers || given.empty()) refuse("too many numbers, or none");
  std::vector<T> values(count);
  for (Index i = 0; i < count; ++i) values[i] = given[i % std::ssize(given)];
  return {shape, std::move(values)};
}

Array array_of(const Json& value) {
  if (value.is_object()) {
    const auto shape = value.at("#").get<Shape>();
    if (value.contains("u1")) return repeated<std::uint8_t>(shape, value["u1"]);
    if (value.contains("i8")) return repeated<Index>(shape, value["i8"]);
    return value.contains("f4") ? repeated<float>(shape, value["f4"])
                                : repeated<double>(shape, value.at("f8"));
  }
  const Json numbers = value.is_array() ? value : Json::array({value});
  const Shape shape = value.is_array() ? Shape{std::ssize(value)} : Shape{};
  return numbers[0].is_number_integer() ? repeated<Index>(shape, numbers) : repeated<double>(shape, numbers);
}

bool is_texts(const Json& value) { return value.is_array() && (value.empty() || value[0].is_string()); }
bool is_group(const Json& value) { return value.is_object() && !value.contains("#"); }

void write_attributes(const hdf5::Object& object, const Json& outline) {
  if (!outline.is_object()) return;
  for (const auto& [key, value] : outline.items()) {
    if (!key.starts_with('@')) continue;
    if (value.is_string() || is_group(value)) {
      object.set_text(key.substr(1), value.is_string() ? value.get<std::string>() : value.dump());
    } else if (is_texts(value)) {
      object.set_texts(key.substr(1), value.get<Texts>());
    } else {
      object.set_numbers(key.substr(1), array_of(value));
    }
  }
}

hdf5::Dataset write_dataset(const hdf5::Group& group, const std::string& name, const Json& value) {
  if (value.is_null()) return group.write_null(name);
  if (value.is_boolean()) return group.write_bool(name, value.get<bool>());
  if (value.is_string()) return group.write_text(name, value.get<std::string>());
  return is_texts(value) ? group.write_texts(name, value.get<Texts>()) : group.write(name, array_of(value));
}

void write_group(const hdf5::Group& group, const Json& outline) {
  write_attributes(group, outline);
  for (const auto& [key, value] : outline.items()) {
    if (key.starts_with('@')) continue;
    if (is_group(value)) {
      write_group(group.create_group(key), value);
    } else {
      write_attributes(write_dataset(group, key, value), value);
    }
  }
}

void write_hdf5(const Path& file, const Json& outline) {
  hdf5::write_file(file, [&](const hdf5::Group& root) { write_group(root, outline); });
}

}  // namespace

bool write_outlined(const Path& file, std::string_view text) try {
  const Json outline = Json::parse(text);
  if (!outline.contains("config.json")) {
    write_hdf5(file, outline);
    return true;
  }
  std::vector<std::pair<std::string, std::string>> members;
  for (const auto& [name, content] : outline.items()) {
    if (name.ends_with(".h5")) write_hdf5(file, content);
    members.emplace_back(name, name.ends_with(".h5") ? read_file(file) : content.dump());
  }
  write_zip(file, members);
  return true;
} catch (const Json::exception&) {
  return false;
} catch (const InputError&) {
  return false;
}

void write_zip(const Path& file, const std::vector<std::pair<std::string, std::string>>& members) {
  zip_t* const archive = zip_open(file.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  for (const auto& [name, bytes] : members) {
    zip_source_t* const source = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
    const zip_int64_t place = zip_file_add(archive, name.c_str(), source, 0);
    place < 0 ? zip_source_free(source) : void(zip_set_file_compression(archive, place, ZIP_CM_STORE, 0));
  }
  if (zip_close(archive) != 0) throw std::runtime_error("cannot write " + file.string());
}

}  // namespace lossland::fuzz
