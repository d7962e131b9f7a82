# Stands in for the driver's libnvidia-ml.so.1. It is never installed: tests name its folder in LD_LIBRARY_PATH.
add_library(nvml_stand_in SHARED machine.cc nvml.cc)
set_target_properties(nvml_stand_in PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/nvml/lib)

# An NCCL that has nothing but a version, for ROUNDEL_NCCL_LIBRARY.
add_library(nccl_version MODULE machine.cc nccl_version.cc)
set_target_properties(nccl_version PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/nvml/lib)
