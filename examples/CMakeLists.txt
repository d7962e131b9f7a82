add_subdirectory(hello)

find_package(ZLIB REQUIRED)

add_executable(train_fashion_mnist fashion_mnist/dataset.cc fashion_mnist/network.cc fashion_mnist/settings.cc
                                   fashion_mnist/train.cc)
target_link_libraries(train_fashion_mnist PRIVATE Roundel::roundel ZLIB::ZLIB)
# At -O2, GCC does not vectorise the network's loops.
target_compile_options(train_fashion_mnist PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
