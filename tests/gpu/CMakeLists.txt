# What `./run test-gpu` builds. test_gpu.py runs these programs.
add_executable(test_gpu_executor executor_test.cpp plans_test.cpp)
target_link_libraries(test_gpu_executor PRIVATE catch_main test_support)
add_custom_target(gpu_tests DEPENDS lossland lossland-bench test_gpu_executor test_landscapes_backends)
add_subdirectory(cuda_double)
