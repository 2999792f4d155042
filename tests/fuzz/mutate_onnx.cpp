#include <google/protobuf/reflection.h>
#include <onnx/onnx_pb.h>

#include <cstring>
#include <map>
#include <set>

#include "tests/fuzz/mutators.hpp"

namespace lossland::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// One value of a message. `index` is -1 in a field that is not repeated.
struct Place {
  Message* message;
  const FieldDescriptor* field;
  int index;

  const google::protobuf::Reflection& access() const { return *message->GetReflection(); }
  Message* inner() const {
    return index < 0 ? access().MutableMessage(message, field)
                     : access().MutableRepeatedMessage(message, field, index);
  }
  // Of a string or a message.
  std::string bytes() const {
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) return inner()->SerializeAsString();
    return index < 0 ? access().GetString(*message, field)
                     : access().GetRepeatedString(*message, field, index);
  }
  void set_bytes(const std::string& bytes) const {
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) return void(inner()->ParseFromString(bytes));
    index < 0 ? access().SetString(message, field, bytes)
              : access().SetRepeatedString(message, field, index, bytes);
  }
  bool has_bytes() const { return field->cpp_type() >= FieldDescriptor::CPPTYPE_STRING; }
};

void list_places(Message& message, std::vector<Place>& places) {
  static const std::set<std::string> kUnread = {"doc_string", "value_info", "producer_version"};
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (kUnread.contains(std::string(field->name()))) continue;
    const bool is_message = field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
    const int count = field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : 0;
    for (int index = count > 0 ? 0 : -1; index < (is_message ? count : std::min(count, 8)); ++index) {
      places.push_back({&message, field, index});
      if (is_message) list_places(*places.back().inner(), places);
    }
  }
}

// Changes the number at `place`, or with an index past the end, adds one.
void change_number(const Place& place, Dice& dice) {
  const auto& [message, field, index] = place;
  const auto change = [&](auto get, auto set, auto other) {
    using T = decltype((place.access().*get)(*place.message, place.field));
    if (place.index < 0)
      return (place.access().*set)(place.message, place.field,
                                   other((place.access().*get)(*place.message, place.field)));
    const auto list = place.access().GetMutableRepeatedFieldRef<T>(place.message, place.field);
    place.index < list.size() ? list.Set(place.index, other(list.Get(place.index))) : list.Add(other(1));
  };
  using google::protobuf::Reflection;
  const auto integer = [&](std::int64_t old) { return dice.integer(old); };
  const auto real = [&](double old) { return dice.real(old); };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return change(&Reflection::GetInt32, &Reflection::SetInt32, integer);
    case FieldDescriptor::CPPTYPE_INT64:
      return change(&Reflection::GetInt64, &Reflection::SetInt64, integer);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return change(&Reflection::GetFloat, &Reflection::SetFloat, real);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return change(&Reflection::GetDouble, &Reflection::SetDouble, real);
    case FieldDescriptor::CPPTYPE_ENUM: {
      const auto& values = *field->enum_type();
      return place.access().SetEnum(message, field,
                                    values.value(static_cast<int>(dice.below(values.value_count()))));
    }
    default:
      return;
  }
}

// Gives a tensor other numbers or another shape, which still agree.
void change_tensor(onnx::TensorProto& tensor, Dice& dice) {
  if (tensor.data_type() == onnx::TensorProto::INT64 && tensor.has_raw_data()) {
    for (std::size_t at = 0; at + 8 <= tensor.raw_data().size(); at += 8)
      std::memcpy(tensor.mutable_int64_data()->Add(), tensor.raw_data().data() + at, 8);
  }
  tensor.clear_raw_data();
  if (dice.one_in(2)) {
    const std::size_t kind = tensor.dims().empty() ? 0 : dice.below(4);
    const auto extent = static_cast<std::int64_t>(dice.below(5));
    if (kind == 0) tensor.add_dims(extent);
    if (kind == 1) tensor.mutable_dims()->RemoveLast();
    if (kind > 1) dice.pick(*tensor.mutable_dims()) = extent;
  }
  double size = 1;
  for (const std::int64_t extent : tensor.dims()) size *= static_cast<double>(extent);
  const int count = static_cast<int>(std::clamp(size, 0.0, 2000.0));
  if (tensor.data_type() == onnx::TensorProto::INT64) {
    tensor.mutable_int64_data()->Resize(count, 1);
    if (count == 0) return;
    std::int64_t& value = dice.pick(*tensor.mutable_int64_data());
    value = dice.integer(value);
  } else {
    tensor.set_data_type(onnx::TensorProto::FLOAT);
    tensor.mutable_float_data()->Resize(count, 0.5F);
    if (count > 0) dice.pick(*tensor.mutable_float_data()) = static_cast<float>(dice.real(1));
  }
}

// Puts a node that another input had behind the graph's first output.
void append_node(onnx::GraphProto& graph, const std::string& bytes, Dice& dice) {
  if (graph.output().empty()) return;
  onnx::NodeProto& node = *graph.add_node();
  node.ParseFromString(bytes);
  for (int i = 0; i < node.input_size(); ++i) {
    const bool stored = i > 0 && !graph.initializer().empty() && !dice.one_in(4);
    node.set_input(i, stored ? dice.pick(graph.initializer()).name() : graph.output(0).name());
  }
  node.clear_output();
  node.add_output("v" + std::to_string(dice.below(100'000)));
  graph.mutable_output(0)->set_name(node.output(0));
}

Place added_to(Message& message, Dice& dice) {
  const auto& type = *message.GetDescriptor();
  Place place{&message, type.field(static_cast<int>(dice.below(type.field_count()))), -1};
  if (!place.field->is_repeated()) return place;
  place.index = place.access().FieldSize(message, place.field);
  if (place.field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE)
    place.access().AddMessage(&message, place.field);
  if (place.field->cpp_type() == FieldDescriptor::CPPTYPE_STRING)
    place.access().AddString(&message, place.field, "");
  return place;
}

void remove(const Place& place) {
  if (place.index < 0) return place.access().ClearField(place.message, place.field);
  for (int i = place.index + 1; i < place.access().FieldSize(*place.message, place.field); ++i)
    place.access().SwapElements(place.message, place.field, i - 1, i);
  place.access().RemoveLast(place.message, place.field);
}

void mutate_once(onnx::ModelProto& model, Dice& dice) {
  static std::map<const FieldDescriptor*, std::vector<std::string>> seen_in;
  std::vector<Place> places;
  list_places(model, places);
  if (places.empty()) return;
  for (int i = 0; i < 4; ++i)
    if (const Place& shown = dice.pick(places); shown.has_bytes())
      remember(seen_in[shown.field], shown.bytes(), dice);
  auto& nodes = seen_in[onnx::GraphProto::descriptor()->FindFieldByName("node")];
  if (dice.one_in(12) && !nodes.empty()) return append_node(*model.mutable_graph(), dice.pick(nodes), dice);

  Place place = dice.pick(places);
  if (auto* tensor = dynamic_cast<onnx::TensorProto*>(place.message); tensor != nullptr && !dice.one_in(5))
    return change_tensor(*tensor, dice);
  if (dice.one_in(8)) return remove(place);
  if (dice.one_in(6)) place = added_to(*place.message, dice);
  if (!place.has_bytes()) return change_number(place, dice);
  const bool is_text = place.field->cpp_type() == FieldDescriptor::CPPTYPE_STRING;
  std::vector<std::string> alike;
  for (const Place& other : places)
    if (is_text && other.field->name() == place.field->name() && other.has_bytes() && dice.one_in(2))
      alike.push_back(other.bytes());
  if (dice.one_in(2) || alike.empty()) alike = seen_in[place.field];
  if (is_text && (alike.empty() || dice.one_in(4))) return place.set_bytes(dice.text(place.bytes()));
  if (!alike.empty()) place.set_bytes(dice.pick(alike));
}

}  // namespace

std::string mutate_onnx(const std::string& input, Dice& dice) {
  onnx::ModelProto model;
  if (!model.ParseFromString(input)) return {};
  mutate_once(model, dice);
  while (dice.one_in(3)) mutate_once(model, dice);
  return model.SerializeAsString();
}

}  // namespace lossland::fuzz
