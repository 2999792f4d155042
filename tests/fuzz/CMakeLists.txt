add_library(fuzz_targets OBJECT targets.cpp exercise.cpp outline.cpp)
target_link_libraries(fuzz_targets PUBLIC lossland_tools nlohmann_json::nlohmann_json PkgConfig::zip)

add_executable(test_fuzz replay_test.cpp)
target_link_libraries(test_fuzz PRIVATE catch_main fuzz_targets)
add_test(NAME test_fuzz COMMAND test_fuzz WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

# Declared in every build, so that clang-tidy knows its sources. It links only in the build type Sanitize.
add_executable(lossland-fuzz EXCLUDE_FROM_ALL main.cpp mutate_json.cpp mutate_onnx.cpp)
target_compile_definitions(lossland-fuzz PRIVATE ONNX_NAMESPACE=onnx ONNX_ML=1)
target_link_libraries(lossland-fuzz PRIVATE fuzz_targets ${ONNX_PROTO_LIBRARY} protobuf::libprotobuf)
target_link_options(lossland-fuzz PRIVATE -fsanitize=fuzzer)
set_target_properties(lossland-fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Making the inputs should take less time than reading them.
if(CMAKE_BUILD_TYPE STREQUAL Sanitize)
  set_source_files_properties(outline.cpp mutate_json.cpp mutate_onnx.cpp PROPERTIES COMPILE_OPTIONS
                              "-O1;-fno-sanitize=all")
endif()
