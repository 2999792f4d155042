lossland_library(lossland_io)
target_compile_definitions(lossland_io PRIVATE ONNX_NAMESPACE=onnx ONNX_ML=1)
target_compile_options(lossland_io PRIVATE $<$<CONFIG:Release>:-O1>)
# These see every byte of a large table.
set_source_files_properties(datasets/csv.cpp datasets/csv_rows.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
target_link_libraries(lossland_io
  PUBLIC lossland_analysis
  PRIVATE Boost::headers HDF5::HDF5 nlohmann_json::nlohmann_json PkgConfig::stb PkgConfig::xxhash PkgConfig::zip
          ${CSV_LIBRARY} ${ONNX_PROTO_LIBRARY} protobuf::libprotobuf ZLIB::ZLIB)
include(figures/page/assets.cmake)
