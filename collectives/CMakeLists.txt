find_package(hwy REQUIRED)

# The tests' mutants each replace one object.
set(mutated "/(gpu_executor|cuda_device|communicators)\\.cc$")
if(ROUNDEL_HAS_CUDA)
  roundel_add_folder(EXCLUDE "/no_cuda\\.cc$" APART ${mutated})
  target_sources(roundel_collectives PRIVATE nccl/cuda/pass_kernel.cu)
  target_link_libraries(roundel_collectives PRIVATE roundel_cuda_headers ${CMAKE_DL_LIBS})
  # A target with the property ROUNDEL_STAND_IN brings a CUDA runtime of its own.
  target_link_libraries(roundel_collectives INTERFACE $<$<NOT:$<BOOL:$<TARGET_PROPERTY:ROUNDEL_STAND_IN>>>:roundel_cudart>)
  # So that the linters see it.
  add_library(roundel_no_cuda OBJECT nccl/no_cuda.cc)
  target_link_libraries(roundel_no_cuda PRIVATE roundel_collectives)
else()
  roundel_add_folder(EXCLUDE /nccl/cuda/ APART ${mutated})
endif()
target_link_libraries(roundel_collectives PUBLIC roundel_common)
# Highway's headers are all that is needed of it.
target_include_directories(roundel_collectives SYSTEM PRIVATE $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)

# Fused multiply-adds would give different bits on different processors, and with those different plans.
target_compile_options(roundel_collectives PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
# It vectorises the integer loops.
set_source_files_properties(kernels/reduce.cc PROPERTIES COMPILE_OPTIONS "$<${ROUNDEL_IS_OPTIMISED}:-O3>")
