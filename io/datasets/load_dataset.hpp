#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "landscapes/networks/objective/dataset.hpp"

namespace lossland::io {

struct DataOptions {
  // Data that is not divided has the one split `train`.
  std::string split = "train";
  // A CSV column or an array of the file, or `inputs` for none. By default the format's usual one.
  std::string target;
  // The classes that a model was trained on, in order. Text labels and folders are numbered by this list,
  // or without it in sorted order.
  std::vector<std::string> class_names;
  // The input columns that a model was trained on. A table that has these headings is read in their order.
  std::vector<std::string> headings;
  // HDF5 arrays of more bytes than this stay in their file and are read by blocks.
  Index memory = Index{2} << 30;
  // For image folders: the height and width to stretch every image to, or one number for both.
  Shape resize;
  // How a table was read in training. The result's encoding adds what this leaves open.
  TableEncoding encoding;
  // Whether a table's columns of text become new categories. Otherwise only the encoding's are read.
  bool finds_categories = false;
  // A table's columns to leave out, and those that hold categories though they look like numbers.
  std::vector<std::string> skipped_columns;
  std::vector<std::string> text_columns;
};

// `source` is `fashion-mnist`, `spirals`, an HDF5, npz or CSV file, or a folder of IDX files, CIFAR
// batches or images. Numbers come as stored: fitting them to a model is make_network_landscape()'s job.
Dataset load_dataset(const std::string& source, const DataOptions& options = {});

// The options that read further data with the classes, columns and encoding of `training`.
DataOptions as_in_training(DataOptions options, const Dataset& training);

bool has_split(const std::string& source, const std::string& split);

// The files that load_dataset() reads, in a fixed order; none for generated data.
std::vector<std::filesystem::path> dataset_files(const std::string& source, const std::string& split);

}  // namespace lossland::io
