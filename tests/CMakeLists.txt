# Tests spend their time in the library, so they are compiled for a quick build.
add_compile_options($<$<CONFIG:Release,Sanitize>:-O0>)
add_library(catch_main OBJECT main.cpp)
target_link_libraries(catch_main PUBLIC Catch2::Catch2)
# The sealed backend copies every number that it touches, so it is optimised.
add_library(test_support STATIC support/backends.cpp support/sealed_backend.cpp)
target_link_libraries(test_support PUBLIC lossland_landscapes)
target_compile_options(test_support PRIVATE -O2)

# One program per folder: tests/analysis/slices/*.cpp becomes test_analysis_slices.
file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS */*.cpp)
list(FILTER sources INCLUDE REGEX "^(landscapes|analysis|io|tools)/")
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  string(REGEX MATCH "^[a-z]+" layer ${folder})
  string(REPLACE "/" "_" name "test_${folder}")
  if(NOT TARGET ${name})
    add_executable(${name})
    target_link_libraries(${name} PRIVATE catch_main test_support lossland_${layer} Eigen3::Eigen
                                          hwy::hwy nlohmann_json::nlohmann_json)
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endif()
  target_sources(${name} PRIVATE ${source})
endforeach()

add_executable(example_own_landscape ${PROJECT_SOURCE_DIR}/examples/cpp/own_landscape.cpp)
target_link_libraries(example_own_landscape PRIVATE lossland_tools)
add_test(NAME example_own_landscape COMMAND example_own_landscape)
set_tests_properties(example_own_landscape PROPERTIES PASS_REGULAR_EXPRESSION "from -1 to 2.99.*saddle")

add_subdirectory(fuzz)
add_subdirectory(gpu EXCLUDE_FROM_ALL)
