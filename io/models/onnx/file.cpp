#include "io/models/onnx/file.hpp"

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/unknown_field_set.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <climits>
#include <cstring>
#include <fstream>
#include <set>
#include <sstream>

#include "io/arrays/bytes.hpp"
#include "io/files.hpp"
#include "io/float16.hpp"
#include "io/memory.hpp"
#include "io/models/onnx/read_onnx.hpp"
#include "io/side_files.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/graph/allowance.hpp"

namespace lossland::io::onnx {
namespace {

using google::protobuf::MessageLite;
using google::protobuf::UnknownField;
using ::onnx::TensorProto;

// Numbers of fields that are newer than ONNX 1.12, whose headers therefore do not name them.
constexpr int kValueMetadata = 4, kNodeOverload = 8, kNodeMetadata = 9, kFunctionDefaults = 11,
              kFunctionOverload = 13, kGraphMetadata = 16, kTensorMetadata = 16;

constexpr Index kMaxRereading = 100;

// Works whether or not the library knows the field, but copies the message, which should be small by now.
Names field_by_number(const MessageLite& message, int number) {
  google::protobuf::UnknownFieldSet fields;
  Names found;
  if (!fields.ParseFromString(message.SerializeAsString())) return found;
  for (int i = 0; i < fields.field_count(); ++i) {
    const UnknownField& field = fields.field(i);
    if (field.number() == number && field.type() == UnknownField::TYPE_LENGTH_DELIMITED)
      found.emplace_back(field.length_delimited());
  }
  return found;
}

std::string metadata(const MessageLite& message, int field, std::string_view key) {
  for (const std::string& bytes : field_by_number(message, field)) {
    ::onnx::StringStringEntryProto entry;
    if (entry.ParseFromString(bytes) && entry.key() == key) return entry.value();
  }
  return {};
}

Names quoted_words(const std::string& text) {
  std::istringstream stream(text);
  Names words;
  for (std::string word; stream.ignore(LONG_MAX, '\'') && std::getline(stream, word, '\'');)
    words.push_back(word);
  return words;
}

Names folded_from(const MessageLite& message, int field) {
  return quoted_words(metadata(message, field, "pkg.onnxscript.optimizer.folded_from"));
}

// The signature has lines such as "p_fc_bias: PARAMETER target='fc.bias'".
void read_signature(const ::onnx::GraphProto& graph, File& file) {
  std::istringstream lines(
      metadata(graph, kGraphMetadata, "pkg.torch.export.ExportedProgram.graph_signature"));
  for (std::string line; std::getline(lines, line);) {
    const Names targets = quoted_words(line);
    if (targets.empty()) continue;
    const std::string& name = targets.front();
    const auto says = [&](std::string_view words) { return line.find(words) != std::string::npos; };
    // Keras registers its statistics as parameters too.
    const bool is_statistic =
        says("_torch_params.") && (name.ends_with("mean") || name.ends_with("variance"));
    file.module_tensors.emplace(name, says(": PARAMETER") && !is_statistic);
    if (says("persistent=False") || says(": CONSTANT_TENSOR")) file.unsaved_tensors.insert(name);
  }
}

// The dynamo exporter records the call behind a node: "...aten.embedding.default](args = (%table, %ids, 1),
// ...". The third argument is the padding_idx.
std::optional<Index> padding_index(const ::onnx::NodeProto& node) {
  const std::string call = metadata(node, kNodeMetadata, "pkg.torch.onnx.fx_node");
  constexpr std::string_view kStart = "aten.embedding.default](args = (";
  std::size_t at = call.find(kStart);
  for (int argument = 0; argument < 2 && at != std::string::npos; ++argument) at = call.find(", ", at + 1);
  Index index = -1;
  if (at != std::string::npos) std::from_chars(call.data() + at + 2, call.data() + call.size(), index);
  return index >= 0 ? std::optional(index) : std::nullopt;
}

std::optional<NumberFormat> format_of(Index element_type) {
  using F = NumberFormat;
  static const std::map<Index, NumberFormat> formats = {{TensorProto::FLOAT, {F::ieee, 4}},
                                                        {TensorProto::DOUBLE, {F::ieee, 8}},
                                                        {TensorProto::FLOAT16, {F::ieee, 2}},
                                                        {TensorProto::BFLOAT16, {F::bfloat, 2}},
                                                        {TensorProto::BOOL, {F::boolean, 1}},
                                                        {TensorProto::INT8, {F::signed_integer, 1}},
                                                        {TensorProto::INT16, {F::signed_integer, 2}},
                                                        {TensorProto::INT32, {F::signed_integer, 4}},
                                                        {TensorProto::INT64, {F::signed_integer, 8}},
                                                        {TensorProto::UINT8, {F::unsigned_integer, 1}},
                                                        {TensorProto::UINT16, {F::unsigned_integer, 2}},
                                                        {TensorProto::UINT32, {F::unsigned_integer, 4}},
                                                        {TensorProto::UINT64, {F::unsigned_integer, 8}}};
  const auto found = formats.find(element_type);
  return found == formats.end() ? std::nullopt : std::optional(found->second);
}

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string type_name(const std::string& domain, const std::string& type, const Names& overload) {
  const bool plain = overload.empty() || overload.back().empty();
  return (is_standard(domain) ? type : domain + "." + type) + (plain ? "" : ":" + overload.back());
}

Index standard_opset(const google::protobuf::RepeatedPtrField<::onnx::OperatorSetIdProto>& imports) {
  Index version = 0;
  for (const auto& entry : imports)
    if (is_standard(entry.domain())) version = std::max<Index>(version, entry.version());
  return version;
}

template <class T, class Field>
Array listed(const Shape& shape, const Field& field) {
  return {shape, std::vector<T>(field.begin(), field.end())};
}

Array from_typed_fields(const TensorProto& tensor, const Shape& shape) {
  switch (tensor.data_type()) {
    case TensorProto::FLOAT:
      return listed<float>(shape, tensor.float_data());
    case TensorProto::DOUBLE:
      return listed<double>(shape, tensor.double_data());
    case TensorProto::INT64:
      return listed<Index>(shape, tensor.int64_data());
    case TensorProto::UINT32:
    case TensorProto::UINT64:
      return listed<Index>(shape, tensor.uint64_data());
    case TensorProto::FLOAT16:
    case TensorProto::BFLOAT16: {
      const auto widen = tensor.data_type() == TensorProto::FLOAT16 ? from_float16 : from_bfloat16;
      std::vector<float> values;
      for (const int bits : tensor.int32_data()) values.push_back(widen(static_cast<std::uint16_t>(bits)));
      return {shape, std::move(values)};
    }
    default:
      return listed<Index>(shape, tensor.int32_data());
  }
}

// Parsed, a field of two bytes can take two hundred. So a file's fields are counted first.
class FieldCounter {
 public:
  explicit FieldCounter(const Path& path) : path_(path), file_(path) {}

  // Stops at damage, which the parser will refuse.
  bool count(const google::protobuf::Descriptor& type) {
    using Wire = google::protobuf::internal::WireFormatLite;
    if (&type == ::onnx::NodeProto::descriptor() && ++nodes_ > graph::kMaxModelOperations)
      refuse("{} is past the limit of {} operations", path_.string(), graph::kMaxModelOperations);
    while (const std::uint32_t tag = input_.ReadTag()) {
      const auto* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
      const bool has_length = Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED;
      if ((has_length || field == nullptr) && ++fields_ > kMaxFields)
        refuse("{} is past the limit of {} names, attributes and other fields", path_.string(), kMaxFields);
      if (!has_length || field == nullptr || field->message_type() == nullptr) {
        if (!Wire::SkipField(&input_, tag)) return false;
        continue;
      }
      int length = 0;
      if (!input_.ReadVarintSizeAsInt(&length)) return false;
      const auto [outer, depth_left] = input_.IncrementRecursionDepthAndPushLimit(length);
      if (depth_left < 0)
        refuse("{} nests its subgraphs or types past the limit of {} messages", path_.string(),
               google::protobuf::io::CodedInputStream::GetDefaultRecursionLimit());
      if (!count(*field->message_type()) || !input_.DecrementRecursionDepthAndPopLimit(outer)) return false;
    }
    return true;
  }

 private:
  static constexpr Index kMaxFields = 5'000'000;

  // Skips weights without reading them.
  struct File : google::protobuf::io::CopyingInputStream {
    explicit File(const Path& path) : stream(path, std::ios::binary) {}
    int Read(void* to, int size) override {
      return static_cast<int>(stream.read(static_cast<char*>(to), size).gcount());
    }
    int Skip(int count) override { return stream.seekg(count, std::ios::cur) ? count : 0; }

    std::ifstream stream;
  };

  const Path& path_;
  File file_;
  google::protobuf::io::CopyingInputStreamAdaptor buffer_{&file_};
  google::protobuf::io::CodedInputStream input_{&buffer_};
  Index nodes_ = 0, fields_ = 0;
};

// Takes the protobuf messages apart as it goes, so that weights are in memory once.
class Reader {
 public:
  // Without `load`, external tensors are checked and listed but not read.
  Reader(Path path, bool load, GivenTensors given = {})
      : path_(std::move(path)), load_(load), given_(std::move(given)) {}

  std::set<Path> data_files;

  File read() {
    require_file(path_);
    if (std::filesystem::file_size(path_) > INT_MAX)
      refuse("{} is past ONNX's limit of 2 GB for one file; export it with external data", path_.string());
    require_room(static_cast<double>(std::filesystem::file_size(path_)), path_.string());
    std::ifstream stream(path_, std::ios::binary);
    ::onnx::ModelProto model;
    if (!FieldCounter(path_).count(*model.GetDescriptor()) || !model.ParseFromIstream(&stream) ||
        !model.has_graph() || model.opset_import().empty())
      refuse("{} is not a valid ONNX file: it is truncated or damaged. Copy or export it again",
             path_.string());
    try {
      return convert(model);
    } catch (const InputError& error) {
      refuse("{}: {}", path_.string(), error.what());
    }
  }

 private:
  File convert(::onnx::ModelProto& model) {
    File file{.graph = convert(*model.mutable_graph()),
              .opset = standard_opset(model.opset_import()),
              .producer = model.producer_name()};
    read_signature(model.graph(), file);
    file.is_from_torchscript = file.producer == "pytorch" &&
                               std::ranges::any_of(file.graph.operations, [](const Operation& operation) {
                                 return operation.name.starts_with('/');
                               });
    std::set<std::string> stored;
    for (const StoredTensor& tensor : file.graph.initializers) {
      stored.insert(tensor.name);
      file.records_folding |= !tensor.folded_from.empty();
    }
    std::erase_if(file.graph.inputs, [&](const Input& input) { return stored.contains(input.name); });

    for (::onnx::FunctionProto& proto : *model.mutable_functions()) {
      Function function{.opset = standard_opset(proto.opset_import())};
      for (const std::string& name : proto.input()) function.body.inputs.push_back({name});
      function.body.outputs.assign(proto.output().begin(), proto.output().end());
      for (::onnx::NodeProto& node : *proto.mutable_node()) function.body.operations.push_back(convert(node));
      for (const std::string& bytes : field_by_number(proto, kFunctionDefaults)) {
        ::onnx::AttributeProto attribute;
        if (!attribute.ParseFromString(bytes)) refuse("the function '{}' is damaged", proto.name());
        function.defaults[attribute.name()] = convert(attribute);
      }
      file.functions[type_name(proto.domain(), proto.name(), field_by_number(proto, kFunctionOverload))] =
          std::move(function);
    }
    return file;
  }

  Body convert(::onnx::GraphProto& graph) {
    if (graph.sparse_initializer_size() > 0) refuse("sparse tensors are not supported; export dense weights");
    Body body;
    for (const ::onnx::ValueInfoProto& input : graph.input()) body.inputs.push_back(convert(input));
    for (const ::onnx::ValueInfoProto& output : graph.output()) body.outputs.push_back(output.name());
    std::map<std::string, const ::onnx::ValueInfoProto*> described;
    for (const ::onnx::ValueInfoProto& value : graph.value_info()) described[value.name()] = &value;
    for (TensorProto& proto : *graph.mutable_initializer()) {
      StoredTensor& tensor = body.initializers.emplace_back(convert(proto));
      tensor.folded_from = folded_from(proto, kTensorMetadata);
      if (tensor.folded_from.empty() && described.contains(tensor.name))
        tensor.folded_from = folded_from(*described[tensor.name], kValueMetadata);
    }
    for (::onnx::NodeProto& node : *graph.mutable_node()) body.operations.push_back(convert(node));
    graph.clear_node();
    return body;
  }

  static Input convert(const ::onnx::ValueInfoProto& value) {
    const ::onnx::TypeProto_Tensor& type = value.type().tensor_type();
    Input input{value.name(), kind_of(type.elem_type())};
    if (!type.has_shape()) return input;
    input.shape.emplace();
    for (const auto& dimension : type.shape().dim()) {
      const bool batch = dimension.denotation() == "DATA_BATCH";
      input.shape->push_back(
          {std::max<Index>(dimension.dim_value(), 0), batch ? "batch" : dimension.dim_param()});
    }
    return input;
  }

  Operation convert(::onnx::NodeProto& node) {
    Operation operation{.name = node.name(),
                        .inputs = {node.input().begin(), node.input().end()},
                        .outputs = {node.output().begin(), node.output().end()}};
    for (::onnx::AttributeProto& attribute : *node.mutable_attribute())
      operation.attributes[attribute.name()] = convert(attribute);
    if (const std::optional<Index> padding = node.op_type() == "Gather" ? padding_index(node) : std::nullopt)
      operation.attributes["padding_idx"] = {.integers = {*padding}};
    const Names overload = is_standard(node.domain()) ? Names{} : field_by_number(node, kNodeOverload);
    operation.type = type_name(node.domain(), node.op_type(), overload);
    return operation;
  }

  Attribute convert(::onnx::AttributeProto& proto) {
    using ::onnx::AttributeProto;
    Attribute attribute{.reference = proto.ref_attr_name(),
                        .integers = {proto.ints().begin(), proto.ints().end()},
                        .reals = {proto.floats().begin(), proto.floats().end()},
                        .texts = {proto.strings().begin(), proto.strings().end()}};
    if (proto.has_i() || proto.type() == AttributeProto::INT) attribute.integers = {proto.i()};
    if (proto.has_f() || proto.type() == AttributeProto::FLOAT) attribute.reals = {proto.f()};
    if (proto.has_s() || proto.type() == AttributeProto::STRING) attribute.texts = {proto.s()};
    if (proto.has_t()) attribute.tensor = convert(*proto.mutable_t());
    if (proto.has_g()) attribute.body = std::make_shared<const Body>(convert(*proto.mutable_g()));
    return attribute;
  }

  StoredTensor convert(TensorProto& proto) {
    StoredTensor tensor{proto.name(), kind_of(proto.data_type())};
    if (!tensor.kind) return tensor;
    try {
      const Shape shape(proto.dims().begin(), proto.dims().end());
      const NumberFormat format = *format_of(proto.data_type());
      if (proto.data_location() == TensorProto::EXTERNAL && given_.contains(proto.name())) {
        tensor.values = given_.at(proto.name()).reshaped(shape);
      } else if (proto.data_location() == TensorProto::EXTERNAL) {
        tensor.values = from_external(proto, shape, format);
      } else {
        tensor.values =
            proto.has_raw_data() ? from_raw(proto, shape, format) : from_typed_fields(proto, shape);
        proto.clear_float_data();
      }
    } catch (const InputError& error) {
      refuse("tensor '{}': {}", proto.name(), error.what());
    }
    return tensor;
  }

  static Array from_raw(TensorProto& proto, const Shape& shape, const NumberFormat& format) {
    const std::shared_ptr<const std::string> bytes(proto.release_raw_data());
    const Index count = element_count(shape);
    if (std::ssize(*bytes) != count * format.bytes)
      refuse("{} bytes do not fill the shape {}; the file is damaged", bytes->size(), to_string(shape));
    if (proto.data_type() == TensorProto::FLOAT && std::endian::native == std::endian::little)
      return {shape, std::span(reinterpret_cast<const float*>(bytes->data()), count), bytes};
    std::size_t done = 0;
    const auto read_some = [&](std::span<char> buffer) {
      const std::size_t copied = bytes->copy(buffer.data(), buffer.size(), done);
      done += copied;
      return copied;
    };
    return read_numbers({proto.name(), read_some}, shape, format);
  }

  Path data_file(const std::string& location) {
    const Path folder = path_.has_parent_path() ? path_.parent_path() : Path(".");
    const Path file = folder / location;
    if (data_files.contains(file)) return file;
    if (location.empty() || location.find('\0') != std::string::npos)
      refuse("it names no file for its external data");
    try {
      SideFiles{path_}.require(file);
    } catch (const InputError& error) {
      refuse("its external data is {}", error.what());
    }
    data_files.insert(file);
    return file;
  }

  Array from_external(const TensorProto& proto, const Shape& shape, const NumberFormat& format) {
    std::map<std::string, std::string> entries;
    for (const auto& entry : proto.external_data()) entries[entry.key()] = entry.value();
    const auto number = [&](const std::string& key, Index usual) {
      if (!entries.contains(key)) return usual;
      const std::string& text = entries[key];
      Index value = -1;
      if (std::from_chars(text.data(), text.data() + text.size(), value).ptr != text.data() + text.size() ||
          value < 0)
        refuse("its external {} '{}' is not a valid count of bytes", key, text);
      return value;
    };
    const Path file = data_file(entries["location"]);
    const Index needed = element_count(shape) * format.bytes, offset = number("offset", 0);
    if (number("length", needed) != needed)
      refuse("{} external bytes do not fill the shape {}; the file is damaged", entries["length"],
             to_string(shape));
    if (static_cast<Index>(std::filesystem::file_size(file)) - offset < needed)
      refuse("{} is truncated or belongs to another model. Copy or export it again", file.string());
    if (!load_) return {};
    // Tensors may overlap, as tied weights do.
    const auto stored = static_cast<Index>(std::filesystem::file_size(file));
    if ((bytes_read_[std::filesystem::canonical(file)] += needed) > kMaxRereading * stored)
      refuse("the tensors in {} overlap past the limit of {} times its size", file.string(), kMaxRereading);

    std::ifstream stream(file, std::ios::binary);
    stream.seekg(offset);
    const auto read_some = [&](std::span<char> buffer) {
      return static_cast<std::size_t>(stream.read(buffer.data(), std::ssize(buffer)).gcount());
    };
    return read_numbers({file.string(), read_some}, shape, format);
  }

  Path path_;
  bool load_;
  GivenTensors given_;
  std::map<Path, Index> bytes_read_;
};

}  // namespace

std::optional<Kind> kind_of(Index element_type) {
  const std::optional<NumberFormat> format = format_of(element_type);
  if (!format) return std::nullopt;
  if (format->kind == NumberFormat::boolean) return Kind::boolean;
  return format->kind == NumberFormat::ieee || format->kind == NumberFormat::bfloat ? Kind::real
                                                                                    : Kind::integer;
}

File read_file(const Path& path, const GivenTensors& given) { return Reader(path, true, given).read(); }

}  // namespace lossland::io::onnx

namespace lossland::io {

std::vector<Path> onnx_data_files(const Path& path) {
  onnx::Reader reader(path, false);
  reader.read();
  return {reader.data_files.begin(), reader.data_files.end()};
}

}  // namespace lossland::io
