#include <map>
#include <nlohmann/json.hpp>

#include "tests/fuzz/mutators.hpp"

namespace lossland::fuzz {
namespace {

using Json = nlohmann::ordered_json;

struct Place {
  Json* value;
  Json* parent;
  // Its own, or that of the list that it is in.
  std::string key;
};

void list_places(const Place& place, std::vector<Place>& places, Dice& dice) {
  places.push_back(place);
  Json& value = *place.value;
  // Long lists of numbers would crowd out the rest.
  const bool sparingly = value.is_array() && value.size() > 8 && value[0].is_number_float();
  if (sparingly) return list_places({&dice.pick(value), &value, place.key + "[]"}, places, dice);
  if (!value.is_structured()) return;
  for (auto at = value.begin(); at != value.end(); ++at)
    list_places({&*at, &value, value.is_object() ? at.key() : place.key + "[]"}, places, dice);
}

Json any_scalar(Dice& dice) {
  const Json values[] = {nullptr,       dice.one_in(2), dice.integer(1), dice.real(1),
                         dice.text(""), Json::array(),  Json::object()};
  return dice.pick(values);
}

void change_in_kind(Json& value, const Place& other, Dice& dice) {
  if (value.is_boolean()) {
    value = !value.get<bool>();
  } else if (value.is_number_integer()) {
    value = dice.integer(value.get<std::int64_t>());
  } else if (value.is_number()) {
    value = dice.real(value.get<double>());
  } else if (value.is_string()) {
    value = dice.text(value.get<std::string>());
  } else if (value.is_object()) {
    const bool borrowed = dice.one_in(2);
    Json member = borrowed ? *other.value : any_scalar(dice);
    value[borrowed ? other.key : dice.text("")] = std::move(member);
  } else if (value.empty()) {
    value = dice.one_in(2) ? Json::array({dice.integer(1)}) : any_scalar(dice);
  } else if (dice.one_in(2)) {
    value.push_back(Json(dice.pick(value)));
  } else {
    std::swap(dice.pick(value), dice.pick(value));
  }
}

void mutate_once(Json& document, Dice& dice) {
  static std::map<std::string, std::vector<Json>> seen_under;
  std::vector<Place> places;
  list_places({&document, nullptr, ""}, places, dice);
  for (int i = 0; i < 4; ++i) {
    const Place& shown = dice.pick(places);
    if (seen_under.size() < 2000 || seen_under.contains(shown.key))
      remember(seen_under[shown.key], *shown.value, dice);
  }
  const auto& [value, parent, key] = dice.pick(places);
  const Place& other = dice.pick(places);
  const std::size_t kind = parent == nullptr ? 0 : dice.below(12);
  if (kind < 6) {
    change_in_kind(*value, other, dice);
  } else if (kind < 8 && seen_under.contains(key)) {
    *value = dice.pick(seen_under[key]);
  } else if (kind < 9) {
    *value = Json(*other.value);
  } else if (kind < 10) {
    *value = dice.one_in(3) ? Json::array({*value}) : any_scalar(dice);
  } else if (parent->is_object()) {
    parent->erase(key);
  } else {
    parent->erase(value - &parent->front());
  }
}

}  // namespace

std::string mutate_json(const std::string& input, Dice& dice) {
  Json document = Json::parse(input, nullptr, false);
  if (document.is_discarded()) return {};
  mutate_once(document, dice);
  while (dice.one_in(3)) mutate_once(document, dice);
  return document.dump(-1, ' ', false, Json::error_handler_t::ignore);
}

}  // namespace lossland::fuzz
