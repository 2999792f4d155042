#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "landscapes/networks/model/model.hpp"

namespace lossland::io {

// The shape of one sample of the data, by input name. The name is empty where the data has only one input.
using SampleShapes = std::map<std::string, Shape>;

// Values for a file's external tensors, by name. They are shared, and no file is read for them.
using GivenTensors = std::map<std::string, Array>;

// The network that computes `output_name`, or the file's first output, traced for one sample.
//
// Axis 0 of each input counts the samples, whether or not the file fixes its extent. Other extents that the
// file leaves open, such as a sequence length, come from `sample_shapes`. Without any shapes they get the
// first of some usual values that fits, which serves to list the tensors; `notes` then says so. It also
// receives a line for each sign that the exporter folded or merged parameters.
//
// `unclear` receives the parameters that may as well be buffers, since the file does not tell.
//
// Refuses a damaged file, every unsupported operator at once, and a graph that mixes samples or computes with
// their number.
Model read_onnx(const std::filesystem::path& path, const std::string& output_name = {},
                const SampleShapes& sample_shapes = {}, std::vector<std::string>* notes = nullptr,
                std::vector<std::string>* unclear = nullptr, const GivenTensors& given = {});

// The files beside `path` that hold its external data, sorted. Refuses one that is missing or not allowed.
std::vector<std::filesystem::path> onnx_data_files(const std::filesystem::path& path);

// The operators that read_onnx accepts, sorted.
std::vector<std::string> onnx_operators();

}  // namespace lossland::io
